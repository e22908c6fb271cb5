"""What the caller and its workers share: errors, messages, binding and combining."""
