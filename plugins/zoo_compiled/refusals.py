"""The signal that a function cannot be replayed."""


class Refusal(BaseException):
    """Ends a recording, whose effects are then undone. Its text is a reason: "it calls print".

    It is no `Exception`, so that it passes through the handlers of the code that is recorded.
    """
