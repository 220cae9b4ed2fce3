# promtool test rules alerts_test.yaml
# Each alert is quiet while all is well or nearly so, and then fires. A value is a minute.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: sparelane_service_up{component="bills"}
        values: 1x4 0 1x4 0x5
      - series: sparelane_service_up{component="ledger"}
        values: 1x20
    alert_rule_test:
      - {alertname: SparelaneServiceDown, eval_time: 6m}
      - alertname: SparelaneServiceDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, component: bills}
            exp_annotations:
              summary: bills does not answer.
              runbook: docs/runbook.md#a-service-is-down

  - interval: 1m
    input_series:
      - series: sparelane_service_up
        values: 1x9 stale
      - series: sparelane_leases_out
        values: 0x30
      - series: sparelane_breaker_open
        values: 0x30
      - series: sparelane_cases_open
        values: 0x30
    alert_rule_test:
      - {alertname: SparelaneGaugesMissing, eval_time: 9m}
      - alertname: SparelaneGaugesMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Some gauges are missing, so other alerts cannot fire.
              runbook: docs/runbook.md#the-gauges-are-missing

  - interval: 1m
    input_series:
      - series: http_server_request_duration_seconds_count{http_response_status_code="200"}
        values: 0+100x30
      - series: http_server_request_duration_seconds_count{http_response_status_code="503"}
        values: 0+1x14 24+10x15
    alert_rule_test:
      - {alertname: SparelaneRequestsFailing, eval_time: 14m}
      - alertname: SparelaneRequestsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: More than 2% of requests fail.
              runbook: docs/runbook.md#requests-fail

  - interval: 1m
    input_series:
      - series: http_server_request_duration_seconds_bucket{http_route="/v1/bills",le="1"}
        values: 0+100x20 2000x30
      - series: http_server_request_duration_seconds_bucket{http_route="/v1/bills",le="2.5"}
        values: 0+100x50
      - series: http_server_request_duration_seconds_bucket{http_route="/v1/bills",le="+Inf"}
        values: 0+100x50
      - series: http_server_request_duration_seconds_bucket{http_route="/v1/bills/batch",le="1"}
        values: 0x50
      - series: http_server_request_duration_seconds_bucket{http_route="/v1/bills/batch",le="2.5"}
        values: 0+100x50
      - series: http_server_request_duration_seconds_bucket{http_route="/v1/bills/batch",le="+Inf"}
        values: 0+100x50
    alert_rule_test:
      - {alertname: SparelaneRequestsSlow, eval_time: 20m}
      - alertname: SparelaneRequestsSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: One request in twenty takes over a second.
              runbook: docs/runbook.md#requests-are-slow

  - interval: 1m
    input_series:
      - series: http_server_request_duration_seconds_count{http_response_status_code="200"}
        values: 0+100x50
      - series: http_server_request_duration_seconds_count{http_response_status_code="429"}
        values: 0+5x20 150+50x29
    alert_rule_test:
      - {alertname: SparelaneRequestsTurnedAway, eval_time: 20m}
      - alertname: SparelaneRequestsTurnedAway
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: More than a tenth of requests are told to wait.
              runbook: docs/runbook.md#requests-get-429

  - interval: 1m
    input_series:
      - series: rpc_server_call_duration_seconds_count{rpc_method="GetBill",rpc_response_status_code="INTERNAL"}
        values: 1x10 2+1x10
      - series: rpc_server_call_duration_seconds_count{rpc_method="GetBill",rpc_response_status_code="NOT_FOUND"}
        values: 0+9x20
    alert_rule_test:
      - {alertname: SparelaneCallsCrashing, eval_time: 10m}
      - alertname: SparelaneCallsCrashing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: ticket, rpc_method: GetBill}
            exp_annotations:
              summary: GetBill meets a bug.
              runbook: docs/runbook.md#a-call-answers-internal

  - interval: 1m
    input_series:
      - series: sparelane_events_lag{component="ledger",producer="attempts"}
        values: 50x30
      - series: sparelane_events_applied{component="ledger",producer="attempts"}
        values: 0+100x14 1400x15
      - series: sparelane_events_lag{component="ledger",producer="gateway"}
        values: 0x30
      - series: sparelane_events_applied{component="ledger",producer="gateway"}
        values: 7x30
    alert_rule_test:
      - {alertname: SparelaneConsumerStalled, eval_time: 14m}
      - alertname: SparelaneConsumerStalled
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: page, component: ledger, producer: attempts}
            exp_annotations:
              summary: ledger has stopped applying the events of attempts.
              runbook: docs/runbook.md#a-service-has-stopped-applying-events

  - interval: 1m
    input_series:
      - series: sparelane_events_lag{component="notifier",producer="bills"}
        values: 50000x20 50001x20
    alert_rule_test:
      - {alertname: SparelaneConsumerBehind, eval_time: 20m}
      - alertname: SparelaneConsumerBehind
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: ticket, component: notifier, producer: bills}
            exp_annotations:
              summary: notifier is far behind bills.
              runbook: docs/runbook.md#a-service-is-far-behind

  - interval: 1m
    input_series:
      - series: sparelane_events_parked{component="ledger"}
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: SparelaneEventsParked, eval_time: 5m}
      - alertname: SparelaneEventsParked
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: page, component: ledger}
            exp_annotations:
              summary: ledger cannot apply an event, and the money behind it waits.
              runbook: docs/runbook.md#an-event-is-parked

  - interval: 1m
    input_series:
      - series: sparelane_timers_overdue_seconds{component="attempts"}
        values: 0+60x70
    alert_rule_test:
      - {alertname: SparelaneWorkOverdue, eval_time: 60m}
      - alertname: SparelaneWorkOverdue
        eval_time: 67m
        exp_alerts:
          - exp_labels: {severity: page, component: attempts}
            exp_annotations:
              summary: attempts has work that fell due over an hour ago.
              runbook: docs/runbook.md#work-is-overdue

  - interval: 1m
    input_series:
      - series: sparelane_leases_age_seconds
        values: 864000x10 864001x10
    alert_rule_test:
      - {alertname: SparelaneLeaseTooOld, eval_time: 10m}
      - alertname: SparelaneLeaseTooOld
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A bill has been collecting for over ten days.
              runbook: docs/runbook.md#a-bill-has-been-collecting-for-days

  - interval: 1m
    input_series:
      - series: sparelane_breaker_open{component="attempts",provider="stripe"}
        values: 0 1x2 0x5 1x10
    alert_rule_test:
      - {alertname: SparelaneBreakerOpen, eval_time: 7m}
      - alertname: SparelaneBreakerOpen
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page, component: attempts, provider: stripe}
            exp_annotations:
              summary: attempts sends nothing to stripe.
              runbook: docs/runbook.md#nothing-is-sent-to-a-provider

  - interval: 1m
    input_series:
      - series: sparelane_uncertain_age_seconds{provider="stripe",state="UNKNOWN"}
        values: 0+60x70
    alert_rule_test:
      - {alertname: SparelanePaymentUncertain, eval_time: 60m}
      - alertname: SparelanePaymentUncertain
        eval_time: 67m
        exp_alerts:
          - exp_labels: {severity: ticket, provider: stripe}
            exp_annotations:
              summary: A payment at stripe has been uncertain for over an hour.
              runbook: docs/runbook.md#a-payment-stays-uncertain

  - interval: 1m
    input_series:
      - series: sparelane_uncertain_payments{provider="stripe",cause="own"}
        values: 0x5 3x2
      - series: sparelane_uncertain_payments{provider="stripe",cause="provider"}
        values: 9x8
    alert_rule_test:
      - {alertname: SparelaneCallsAbandoned, eval_time: 5m}
      - alertname: SparelaneCallsAbandoned
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: ticket, provider: stripe}
            exp_annotations:
              summary: A process ended in the middle of calls to stripe.
              runbook: docs/runbook.md#calls-were-lost-with-a-process

  - interval: 1m
    input_series:
      - series: sparelane_cases_open{kind="LATE_SUCCESS"}
        values: 0x5 1x2
      - series: sparelane_cases_open{kind="DISPUTE"}
        values: 4x8
    alert_rule_test:
      - {alertname: SparelaneEvidenceConflicts, eval_time: 5m}
      - alertname: SparelaneEvidenceConflicts
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, kind: LATE_SUCCESS}
            exp_annotations:
              summary: A LATE_SUCCESS case is open.
              runbook: docs/runbook.md#a-provider-contradicts-our-records

  - interval: 1m
    input_series:
      - series: sparelane_cases_open{kind="WRONG_TENANT",owner="security"}
        values: 0x5 1x2
      - series: sparelane_cases_open{kind="DISPUTE",owner="merchant"}
        values: 4x8
    alert_rule_test:
      - {alertname: SparelaneSecurityCase, eval_time: 5m}
      - alertname: SparelaneSecurityCase
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page, kind: WRONG_TENANT}
            exp_annotations:
              summary: A WRONG_TENANT case is open.
              runbook: docs/runbook.md#evidence-names-another-payment-or-merchant

  - interval: 1m
    input_series:
      - series: sparelane_cases_open{kind="NOT_AT_BANK"}
        values: 1x70
    alert_rule_test:
      - {alertname: SparelaneMoneyUnreconciled, eval_time: 59m}
      - alertname: SparelaneMoneyUnreconciled
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: ticket, kind: NOT_AT_BANK}
            exp_annotations:
              summary: A NOT_AT_BANK case is open.
              runbook: docs/runbook.md#money-does-not-reconcile

  - interval: 1m
    input_series:
      - series: sparelane_cases_cents{kind="FUNDING_SHORTFALL"}
        values: 0x5 1200x2
      - series: sparelane_cases_cents{kind="DISPUTE"}
        values: 500x8
    alert_rule_test:
      - {alertname: SparelaneFundingShortfall, eval_time: 5m}
      - alertname: SparelaneFundingShortfall
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Merchants' debts exceed the platform's own funding.
              runbook: docs/runbook.md#debts-exceed-the-platforms-funding

  - interval: 1m
    input_series:
      - series: sparelane_cases_escalated{kind="WRONG_FEE",owner="operator"}
        values: 0x5 1x2
      - series: sparelane_cases_escalated{kind="DISPUTE",owner="merchant"}
        values: 4x8
    alert_rule_test:
      - {alertname: SparelaneCasesOverdue, eval_time: 5m}
      - alertname: SparelaneCasesOverdue
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: ticket, kind: WRONG_FEE}
            exp_annotations:
              summary: A WRONG_FEE case is past its maximum age.
              runbook: docs/runbook.md#cases-are-past-their-age

  - interval: 1m
    input_series:
      - series: sparelane_restore_waiting{component="ledger"}
        values: 0x4 1x5
    alert_rule_test:
      - {alertname: SparelaneRestoreWaiting, eval_time: 4m}
      - alertname: SparelaneRestoreWaiting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: page, component: ledger}
            exp_annotations:
              summary: ledger has stopped, since its database may have lost commits.
              runbook: docs/runbook.md#a-service-has-stopped-after-a-restore

  - interval: 1m
    input_series:
      - series: sparelane_broker_connected{component="bills"}
        values: 0x8 1 0x11
    alert_rule_test:
      - {alertname: SparelaneBrokerUnreachable, eval_time: 19m}
      - alertname: SparelaneBrokerUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: ticket, component: bills}
            exp_annotations:
              summary: bills cannot publish to NATS.
              runbook: docs/runbook.md#events-come-seconds-late

  - interval: 1m
    input_series:
      - series: sparelane_cases_open{kind="SENDING_PAUSED"}
        values: 1x60
    alert_rule_test:
      - {alertname: SparelaneSendingPaused, eval_time: 59m}
      - alertname: SparelaneSendingPaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Charging or payouts have been paused for an hour.
              runbook: docs/runbook.md#sending-is-paused
