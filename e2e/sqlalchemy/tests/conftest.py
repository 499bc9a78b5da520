import pytest
import sqlalchemy
from opentelemetry.resourcedetector.gcp_resource_detector import GoogleCloudResourceDetector
from opentelemetry.sdk.resources import Resource
from sqlalchemy.dialects import registry
from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: F403

# No setting stops the client from asking a cloud's metadata service for its region.
GoogleCloudResourceDetector.detect = lambda _: Resource.get_empty()
registry.register("spanner", "google.cloud.sqlalchemy_spanner", "SpannerDialect")


@pytest.fixture
def literal_round_trip_spanner(metadata, connection):
    """Writes values as SQL literals, and checks what is read back."""

    def run(type_, written, expected, filter_=None, **_):
        table = sqlalchemy.Table("t", metadata, sqlalchemy.Column("x", type_))
        table.create(connection)
        connection.connection.commit()
        for value in written:
            literal = sqlalchemy.literal(value, type_, literal_execute=True)
            connection.execute(table.insert().values(x=literal))
        found = connection.execute(table.select()).scalars().all()
        assert len(found) == len(written)
        assert all((filter_(value) if filter_ else value) in expected for value in found)

    return run
