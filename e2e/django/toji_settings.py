"""Django's settings for its own test suite."""

import itertools
import uuid

import django_spanner
from django_spanner.base import DatabaseWrapper
from django_spanner.features import DatabaseFeatures
from opentelemetry.resourcedetector.gcp_resource_detector import GoogleCloudResourceDetector
from opentelemetry.sdk.resources import Resource

# No setting stops the client from asking a cloud's metadata service for its region.
GoogleCloudResourceDetector.detect = lambda _: Resource.get_empty()
# The backend puts backticks inside the names of these constraints, which is not valid DDL.
DatabaseWrapper.data_type_check_constraints = {}

DATABASES = {
    name: {"ENGINE": "django_spanner", "PROJECT": "default", "INSTANCE": "default", "NAME": name}
    for name in ("default", "other")
}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SECRET_KEY = "for tests"
USE_TZ = False

# The backend gives rows random ids, and several tests order by id and expect the order of creation.
ids = itertools.count(1 << 40)
django_spanner.uuid4 = lambda: uuid.UUID(int=next(ids))

TESTS = "aggregation.tests.AggregateTestCase"
DatabaseFeatures.django_test_expected_failures = {
    # Spanner has no STDDEV_POP or VAR_POP.
    "aggregation.test_filter_argument.FilteredAggregateTests.test_filtered_numerical_aggregates",
    f"{TESTS}.test_aggregation_default_expression",
    f"{TESTS}.test_aggregation_default_integer",
    f"{TESTS}.test_aggregation_default_unset",
    f"{TESTS}.test_aggregation_default_zero",
    # Nor RANDOM.
    f"{TESTS}.test_aggregation_random_ordering",
    # It selects an expression with one parameter, and groups by the same with another.
    f"{TESTS}.test_group_by_nested_expression_with_params",
    # The backend refuses this by itself.
    f"{TESTS}.test_aggregation_default_using_duration_from_database",
}
