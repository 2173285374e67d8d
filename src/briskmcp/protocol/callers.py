"""Whose a server's message is when it names no request.

It may stem from any request that the connection ever carried, however long ago that one ended. So it has an owner
only while all of them were one known person's.
"""


class Callers:
    """Who has used a connection. People are as `person_behind` gives them, so None may be anybody."""

    __slots__ = ("_first", "are_one")

    def __init__(self) -> None:
        self.are_one = True
        self._first: object = None

    def note(self, person: object) -> None:
        if self._first is None:
            self._first = person
        self.are_one = self.are_one and person is not None and person == self._first
