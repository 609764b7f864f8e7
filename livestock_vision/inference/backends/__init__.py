"""One inference backend per runtime."""
