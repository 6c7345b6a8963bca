"""Every limit that a user can run into. docs/limits.md states them."""

from collections.abc import Iterable

MIB = 1 << 20

MESSAGE_BYTES = MIB
NAME_CHARS = 128
SPACE_CHARS = 64
CHANNEL_CHARS = 256
CHANNEL_PATTERNS = 256  # in one ACL or subscription list
ACTIVITY_CHARS = 300
CARD_DESCRIPTION_CHARS = 200
CARD_INSTRUCTIONS_CHARS = 2_000

FILE_BYTES = MIB  # an agent file, manifest, config or program
FILE_DEPTH = 200
FRONTMATTER_CHARS = 100_000

INBOX_BYTES = 24_000
UNREAD_PER_SENDER = 10_000
MENTIONS = 50
BACKFILL_MESSAGES = 50
HISTORY_PAGE = 500
HISTORY_DAYS = 30
HISTORY_BYTES = 1024 * MIB  # for each of channels, the DM archive and transcripts
ASK_SECONDS = 86_400
TASK_BYTES = 256 * 1024  # its text, and its result
PLAN_TASKS = 200  # added in one call
OPEN_TASKS = 20_000  # that one requester has put on the board
TASK_PRIORITY = 1_000
TASK_ATTEMPTS = 5  # after this many lost workers, a task goes back to its requester
QUERY_CHARS = 500
SEARCH_HITS = 50
PATH_CHARS = 4_096
CLAIM_PATHS = 100  # in one call
CLAIMS_PER_AGENT = 1_000  # past it, the one that was renewed longest ago lapses
CLAIM_SECONDS = 86_400

VIEW_POSTS = 500  # that the console and the dashboard keep
VIEW_CHARS = 8_000  # that they show of one message
VIEW_PLACES = 1_000  # channels that they list, and threads

AGENTS_PER_MANAGER = 50
SPAWN_DEPTH = 3
RUNS_PER_MANAGER = 5_000  # unfinished ones; lang/limits.py has the limits of a program
JOIN_SECONDS = 30  # how long a launch waits for the agent to join
SETUP_SECONDS = 600  # for a worktree's set-up command
CHECK_SECONDS = 3_600  # for the check of a landing
UNDO_DAYS = 30  # for which a removed worktree can be restored
NOTIFY_SECONDS = 10
NOTIFY_BACKLOG = 100  # events that wait for the notify command; past it, the oldest is dropped
LONGEST_JOIN_SECONDS = 120
STOP_SECONDS = 5  # how long an agent has to exit before it is killed
SCROLLBACK_BYTES = 128 * 1024
CREDENTIAL_SECONDS = 30 * 86_400  # unused
SHORTEST_CREDENTIAL_SECONDS = 5
INVITATION_SECONDS = 30 * 86_400
NAMES_PER_GUEST = 200  # each is an account and its queues on the broker, whether or not it runs
DISK_ROOM_BYTES = 8 * MIB  # with less, a disk counts as full
LOG_BYTES = 10 * MIB
LOGS_KEPT = 3
ENDPOINT_COMMANDS = 256
ENDPOINT_SECONDS = 3_600  # the longest wait for a reply
FEEDBACK_SUMMARY_CHARS = 300
FEEDBACK_BYTES = 64 * 1024
ENDPOINT_REPLY_CHARS = 200_000


def is_too_deep(values: Iterable[object]) -> bool:
    """Tells whether any value nests so deeply that it would overflow the stack of whoever encodes it again."""
    for _ in range(FILE_DEPTH + 1):
        nests = [nest.values() if isinstance(nest, dict) else nest for nest in values if isinstance(nest, dict | list)]
        if not nests:
            return False
        values = [item for nest in nests for item in nest]
    return True
