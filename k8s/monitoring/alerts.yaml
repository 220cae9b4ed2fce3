# A page cannot wait for the morning, and a ticket can. docs/runbook.md has an entry for each.
groups:
  - name: sparelane
    rules:
      - alert: SparelaneServiceDown
        expr: max by (component) (sparelane_service_up) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} does not answer."
          runbook: docs/runbook.md#a-service-is-down

      - alert: SparelaneGaugesMissing
        expr: |
          absent(sparelane_service_up) or absent(sparelane_leases_out)
          or absent(sparelane_breaker_open) or absent(sparelane_cases_open)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Some gauges are missing, so other alerts cannot fire."
          runbook: docs/runbook.md#the-gauges-are-missing

      - alert: SparelaneRestoreWaiting
        expr: max by (component) (sparelane_restore_waiting) == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} has stopped, since its database may have lost commits."
          runbook: docs/runbook.md#a-service-has-stopped-after-a-restore

      - alert: SparelaneBrokerUnreachable
        expr: max by (component) (sparelane_broker_connected) == 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.component }} cannot publish to NATS."
          runbook: docs/runbook.md#events-come-seconds-late

      - alert: SparelaneRequestsFailing
        expr: |
          sum(rate(http_server_request_duration_seconds_count{http_response_status_code=~"5.."}[5m]))
          / sum(rate(http_server_request_duration_seconds_count[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "More than 2% of requests fail."
          runbook: docs/runbook.md#requests-fail

      - alert: SparelaneRequestsSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (rate(
            http_server_request_duration_seconds_bucket{http_route!~".*/batch|.*csv|/v1/statements|/v1/sandbox/.*"}[5m]
          ))) > 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "One request in twenty takes over a second."
          runbook: docs/runbook.md#requests-are-slow

      - alert: SparelaneRequestsTurnedAway
        expr: |
          sum(rate(http_server_request_duration_seconds_count{http_response_status_code="429"}[5m]))
          / sum(rate(http_server_request_duration_seconds_count[5m])) > 0.1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "More than a tenth of requests are told to wait."
          runbook: docs/runbook.md#requests-get-429

      - alert: SparelaneCallsCrashing
        expr: |
          sum by (rpc_method) (
            rate(rpc_server_call_duration_seconds_count{rpc_response_status_code="INTERNAL"}[10m])
          ) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.rpc_method }} meets a bug."
          runbook: docs/runbook.md#a-call-answers-internal

      - alert: SparelaneConsumerStalled
        expr: |
          max by (component, producer) (sparelane_events_lag) > 0
          and max by (component, producer) (changes(sparelane_events_applied[5m])) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} has stopped applying the events of {{ $labels.producer }}."
          runbook: docs/runbook.md#a-service-has-stopped-applying-events

      - alert: SparelaneConsumerBehind
        expr: max by (component, producer) (sparelane_events_lag) > 50000
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.component }} is far behind {{ $labels.producer }}."
          runbook: docs/runbook.md#a-service-is-far-behind

      - alert: SparelaneEventsParked
        expr: max by (component) (sparelane_events_parked) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} cannot apply an event, and the money behind it waits."
          runbook: docs/runbook.md#an-event-is-parked

      - alert: SparelaneWorkOverdue
        expr: max by (component) (sparelane_timers_overdue_seconds) > 3600
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} has work that fell due over an hour ago."
          runbook: docs/runbook.md#work-is-overdue

      - alert: SparelaneLeaseTooOld
        expr: max(sparelane_leases_age_seconds) > 10 * 86400
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A bill has been collecting for over ten days."
          runbook: docs/runbook.md#a-bill-has-been-collecting-for-days

      - alert: SparelaneBreakerOpen
        expr: max by (component, provider) (sparelane_breaker_open) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.component }} sends nothing to {{ $labels.provider }}."
          runbook: docs/runbook.md#nothing-is-sent-to-a-provider

      - alert: SparelaneSendingPaused
        expr: max(sparelane_cases_open{kind="SENDING_PAUSED"}) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "Charging or payouts have been paused for an hour."
          runbook: docs/runbook.md#sending-is-paused

      - alert: SparelanePaymentUncertain
        expr: max by (provider) (sparelane_uncertain_age_seconds{state=~"UNKNOWN|DOUBTED"}) > 3600
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A payment at {{ $labels.provider }} has been uncertain for over an hour."
          runbook: docs/runbook.md#a-payment-stays-uncertain

      - alert: SparelaneCallsAbandoned
        expr: sum by (provider) (sparelane_uncertain_payments{cause="own"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A process ended in the middle of calls to {{ $labels.provider }}."
          runbook: docs/runbook.md#calls-were-lost-with-a-process

      - alert: SparelaneEvidenceConflicts
        expr: |
          max by (kind) (sparelane_cases_open{
            kind=~"CONFLICTING_EVIDENCE|LATE_SUCCESS|MISMATCH|CORRECTION_CONTRADICTED"
          }) > 0
        labels: {severity: page}
        annotations:
          summary: "A {{ $labels.kind }} case is open."
          runbook: docs/runbook.md#a-provider-contradicts-our-records

      - alert: SparelaneSecurityCase
        expr: max by (kind) (sparelane_cases_open{owner="security"}) > 0
        labels: {severity: page}
        annotations:
          summary: "A {{ $labels.kind }} case is open."
          runbook: docs/runbook.md#evidence-names-another-payment-or-merchant

      - alert: SparelaneMoneyUnreconciled
        expr: |
          max by (kind) (sparelane_cases_open{
            kind=~"UNMATCHED_MONEY|UNMATCHED_BANK_LINE|NOT_AT_BANK|NOT_IN_REPORT|SWEEP_DIFFERS|REPORT_UNREAD"
          }) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "A {{ $labels.kind }} case is open."
          runbook: docs/runbook.md#money-does-not-reconcile

      - alert: SparelaneFundingShortfall
        expr: max(sparelane_cases_cents{kind="FUNDING_SHORTFALL"}) > 0
        labels: {severity: page}
        annotations:
          summary: "Merchants' debts exceed the platform's own funding."
          runbook: docs/runbook.md#debts-exceed-the-platforms-funding

      - alert: SparelaneCasesOverdue
        expr: max by (kind) (sparelane_cases_escalated{owner!="merchant"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A {{ $labels.kind }} case is past its maximum age."
          runbook: docs/runbook.md#cases-are-past-their-age
