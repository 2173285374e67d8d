"""When a round is over, for a function whose tasks ask or step side by side.

There is no exact rule. A task that has not asked yet may be about to, or may wait for the answer that another one is
to get, and asyncio cannot tell the two apart. So each wait below is a bound, chosen so that a wrong guess is harmless.
"""

# After a question: the turns of the event loop in which no new one may come before the round ends. A task that
# `gather`, `wait_for` or a task group has started needs up to three to reach its own question. One that comes later
# is asked in the next round, so too few turns cost only a round trip.
QUIET_TURNS = 4

# Under replay: how long the function's other tasks get to come back to a question that has been answered, or to a step
# that has finished. They may have their own I/O to repeat first. This is waited only while one is missing. After
# that the function counts as changed between runs, and the call fails with that message rather than do a step twice
# or ask for ever. A step gets longer, since it is the one that has effects.
ANSWERED_QUESTION_SECONDS = 0.5
FINISHED_STEP_SECONDS = 5

# Under replay: how long a function that was cancelled at its question may clean up, before the round ends without it.
CLEAN_UP_SECONDS = 5
