import asyncio

import pytest

from cotal.mesh.nursery import in_batches


async def test_a_batch_ends_before_its_first_failure_is_raised():
    ended = []

    async def work(number):
        for _ in range(10 * number):
            await asyncio.sleep(0)
        ended.append(number)
        raise ValueError(number)

    with pytest.raises(ValueError, match="0"):
        await in_batches(work, [0, 1, 2])
    assert ended == [0, 1, 2]
