"""Adapters on a frozen policy: small trained layers that teach it a new task and leave its own tensors alone."""
