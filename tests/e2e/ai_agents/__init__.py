"""Tests of agents, which share one stack."""
