"""`distcl doctor`: whether this machine trains rightly, and with which settings it trains fastest."""
