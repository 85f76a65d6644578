"""The second-order finish; docs/second-order.md describes it."""
