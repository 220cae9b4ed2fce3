"""The provider call, shared by every service that moves money."""
