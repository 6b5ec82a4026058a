"""Places an order, with two mistakes: it waits for the stock without a timeout, and repeats a charge blindly."""

from plumbing import call, serve


def place_order() -> bool:
    call("stock", "GET", "/stock", timeout=None)
    is_paid = any(call("payments", "POST", "/charges") for _ in range(2))
    call("mail", "POST", "/receipts")
    return is_paid


serve("orders", place_order)
