"""The front of the shop. It takes prices from Redis, or from the catalog if Redis fails."""

from plumbing import ask_redis, call, serve


def checkout() -> bool:
    has_prices = (ask_redis("price:tea") and ask_redis("price:cup")) or call("catalog", "GET", "/prices")
    return has_prices and call("orders", "POST", "/orders", timeout=5)


serve("web", checkout)
