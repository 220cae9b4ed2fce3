"""All that a service needs besides its payment rules."""
