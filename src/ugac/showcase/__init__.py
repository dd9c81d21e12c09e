"""The demo, and the phantoms that it trains on."""
