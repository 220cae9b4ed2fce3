# What every service has. ../named puts the service's name where these say NAME.
resources: [workloads.yaml, scaling.yaml, network.yaml]
