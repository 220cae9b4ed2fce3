"""What the services share: contracts, the runtime and the provider call."""
