resources: [shared, gateway, bills, attempts, ledger, payouts, reconciler, notifier]
