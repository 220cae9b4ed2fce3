version: v2
breaking:
  use: [FILE]
  # Others' contracts, which come with their libraries.
  ignore: [buf, google]
lint:
  use: [STANDARD]
  # States read as bare names, and a call answers with the resource itself.
  except: [ENUM_VALUE_PREFIX, RPC_REQUEST_RESPONSE_UNIQUE, RPC_RESPONSE_STANDARD_NAME]
  # These share their requests.
  ignore_only:
    RPC_REQUEST_STANDARD_NAME:
      - sparelane/attempts/v1/attempts.proto
      - sparelane/attempts/v1/debit_files.proto
      - sparelane/payouts/v1/credit_files.proto
      - sparelane/payouts/v1/payouts.proto
