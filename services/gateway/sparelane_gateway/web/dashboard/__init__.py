"""The merchant's dashboard. An operator can open any merchant's."""
