#!/usr/bin/env bash
# Explores the API, and adds a customer twice under one idempotency key.
#
#   KEY=MERCHANT_KEY examples/grpcurl.sh BILLS_ADDRESS [TLS_DIR]
set -euo pipefail

address=$1
transport=(-plaintext)
if (($# > 1)); then
    transport=(-cacert "$2/ca.crt" -cert "$2/tls.crt" -key "$2/tls.key" -authority bills)
fi

# grpcurl reads the key from the environment, so that `ps` does not show it.
# shellcheck disable=SC2016
grpc() { grpcurl "${transport[@]}" -expand-headers -H 'authorization: Bearer ${KEY}' "$@"; }

grpc "$address" grpc.health.v1.Health/Check
grpc "$address" list
grpc "$address" describe sparelane.bills.v1.CreateCustomerRequest

for _ in 1 2; do
    grpc -d '{"idempotency_key": "add-1042", "reference": "1042", "name": "Example payer"}' \
        "$address" sparelane.bills.v1.CustomerService/CreateCustomer
done

grpc -d '{"state": "SCHEDULED", "limit": 2}' "$address" sparelane.bills.v1.BillService/ListBills
