import re
from contextlib import ExitStack

import pytest

from harness import s3
from harness.laptop import Laptop


@pytest.fixture(scope="module")
def laptop(toji, tmp_path_factory):
    with ExitStack() as stack:
        yield Laptop(stack, toji, tmp_path_factory.mktemp("laptop"))


@pytest.fixture
def name(request):
    """For a test's own database."""
    return "db_" + re.sub(r"[^a-z0-9]", "", request.node.name.lower())[-20:]


@pytest.fixture
def bucket(stack, tmp_path):
    s3.start_minio(stack, tmp_path)
    s3.Bucket().create()
    return f"s3://{s3.BUCKET}"
