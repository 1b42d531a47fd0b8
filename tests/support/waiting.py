import time

# A limit that a test sits out, and that sound work still meets if its process is held up for two seconds.
AMPLE_S = 3


def wait_until(condition, timeout_s=30):
    """Poll `condition` until it gives a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{condition!r} still gave {value!r} after {timeout_s} s")
        time.sleep(0.01)
    return value
