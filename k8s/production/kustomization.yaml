# All at once. Each of these folders can also be applied by itself.
resources: [shared, gateway, bills, attempts, ledger, payouts, reconciler, notifier]
