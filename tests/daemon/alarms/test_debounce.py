"""Tests the confirmation of an alarm level by repeated votes."""

from hypothesis import given
from hypothesis import strategies as st

from lambwatch.daemon.alarms.debounce import Confirmation


@given(st.lists(st.integers(0, 3), max_size=40), st.integers(1, 4))
def test_add_vote_any_sequence_needs_enough_votes_and_follows_consecutive_ones(votes, required_count):
    confirmation = Confirmation()
    for vote_count, vote in enumerate(votes, 1):
        previous_level = confirmation.level
        confirmation.add_vote(vote, required_count, 0.0)
        if confirmation.level > previous_level:
            window = votes[:vote_count][-4 * required_count :]
            assert sum(level >= confirmation.level for level in window) >= required_count
        if vote_count >= required_count:
            latest_votes = votes[vote_count - required_count : vote_count]
            assert min(latest_votes) <= confirmation.level <= max(latest_votes)
