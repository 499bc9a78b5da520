"""Django's settings for its own test suite."""

from django_spanner.base import DatabaseWrapper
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
