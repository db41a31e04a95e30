"""Fine-tuning a frozen policy through adapters."""
