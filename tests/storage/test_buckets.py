"""What a bucket's owner may have set up: encryption, locks, versions, and keys that expire."""

import os
import pickle

import pytest

from rayagent import ConfigError, Unavailable
from rayagent.cli.store_checks import check_bucket
from rayagent.storage import opening
from rayagent.storage.folder import FolderStore
from rayagent.storage.opening import open_store, probe
from tests.support.stores import ACCESS_KEY, KMS_KEY, SECRET_KEY, Bucket, aws_environment
from tests.support.waiting import free_port

CLEARING = {
    "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
    "Expiration": {"ExpiredObjectDeleteMarker": True},
}


@pytest.fixture(params=["boto3", "obstore"])
def client(request, monkeypatch):
    monkeypatch.setenv("RAYAGENT_S3_CLIENT", request.param)


@pytest.fixture
def open_in(monkeypatch):
    def open_in(bucket, **variables):
        for name, value in (bucket.environment | variables).items():
            monkeypatch.setenv(name, value)
        return open_store(f"s3://{bucket.name}/app")

    return open_in


async def test_objects_are_encrypted_with_the_given_kms_key(minio, open_in, client):
    store = open_in(bucket := Bucket(minio), RAYAGENT_S3_KMS_KEY=KMS_KEY)
    await store.create("created", b"1")
    await store.put("put", b"2")
    for key in ("created", "put"):
        head = bucket.client.head_object(Bucket=bucket.name, Key=f"app/{key}")
        assert head["SSEKMSKeyId"].endswith(KMS_KEY)
    assert await store.get("put") == b"2"


async def test_a_bucket_with_object_lock_takes_writes(minio, open_in, client):
    bucket = Bucket(minio, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    bucket.client.put_object_lock_configuration(
        Bucket=bucket.name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    await probe(open_in(bucket))


def test_each_upload_has_the_checksum_that_object_lock_asks_for_on_aws(minio, open_in):
    assert open_in(Bucket(minio))._upload("a", b"")["ContentMD5"] == "1B2M2Y8AsgTpgAmY7PhCfg=="


async def test_a_profiles_renewed_credentials_are_picked_up(minio, open_in, tmp_path, client):
    file = tmp_path / "credentials"
    profile = f"[work]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    file.write_text(f"{profile}aws_session_token = expired\n")
    settings = {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "work"}
    store = pickle.loads(pickle.dumps(open_in(Bucket(minio), AWS_ACCESS_KEY_ID="", **settings)))
    with pytest.raises(ConfigError):
        await store.put("a", b"1")
    file.write_text(profile)
    os.utime(file, (1, 1))
    await store.put("a", b"1")
    assert await store.get("a") == b"1"


async def test_the_probe_waits_out_a_throttle(tmp_path, monkeypatch):
    throttles = [Unavailable("SlowDown")] * 3

    class Throttled(FolderStore):
        async def create(self, key, data):
            if throttles:
                raise throttles.pop()
            return await super().create(key, data)

    monkeypatch.setattr(opening, "_PROBE_PAUSES", [0] * 4)
    await probe(Throttled(tmp_path))
    assert not throttles


async def test_obstore_tells_what_passes_from_what_lasts(minio, open_in, monkeypatch):
    monkeypatch.setenv("RAYAGENT_S3_CLIENT", "obstore")
    bucket = Bucket(minio)
    with pytest.raises(ConfigError, match="403") as refusal:
        await open_in(bucket, AWS_SECRET_ACCESS_KEY="hunter2").put("a", b"1")
    assert ACCESS_KEY not in refusal.value.message
    with pytest.raises(Unavailable):
        await open_in(bucket, **aws_environment(f"http://127.0.0.1:{free_port()}")).get("a")
    bucket.name = "absent"
    with pytest.raises(ConfigError, match="Check the bucket"):
        await probe(open_in(bucket))


@pytest.mark.parametrize(
    ("versioned", "prefix", "rule", "verdicts"),
    [
        (False, "", None, []),
        (True, "", None, ["warning"]),
        (True, "app/", CLEARING, ["ok"]),
        (True, "other/", CLEARING, ["warning"]),
        (False, "", {"Expiration": {"Days": 30}}, ["failed"]),
        (False, "app/tenants/acme/", {"Expiration": {"Days": 30}}, ["failed"]),
        (False, "app/requests/", {"Expiration": {"Days": 1}}, []),
    ],
)
async def test_doctor_reads_the_lifecycle_rules(
    minio, open_in, client, versioned, prefix, rule, verdicts
):
    bucket = Bucket(minio)
    if versioned:
        enabled = {"Status": "Enabled"}
        bucket.client.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=enabled)
    if rule:
        rules = {"Rules": [{"ID": "r", "Status": "Enabled", "Filter": {"Prefix": prefix}, **rule}]}
        bucket.client.put_bucket_lifecycle_configuration(
            Bucket=bucket.name, LifecycleConfiguration=rules
        )
    assert [each.verdict async for each in check_bucket(open_in(bucket))] == verdicts
