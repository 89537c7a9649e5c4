"""`vlmc compile ORG/NAME` against a loopback hub, with huggingface_hub as the judge of the cache."""

import json
import os
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
import safetensors.numpy
from benchmark import TINY
from huggingface_hub import hf_hub_download, scan_cache_dir
from mock_hub import MODEL, MockHub, etag_of
from random_checkpoint import write_awq_checkpoint

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SETTINGS = {"config.json", "tokenizer.json", "tokenizer_config.json"}
TOKEN = "hf_made_up_for_this_test"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    write_awq_checkpoint(folder, TINY)
    unwanted = dict.fromkeys(["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json"], b"no")
    return {path.name: path.read_bytes() for path in folder.iterdir()} | unwanted


@pytest.fixture
def hub(files):
    with MockHub() as hub:
        hub.publish(files)
        yield hub


class User:
    def __init__(self, vlmc, hub, home):
        self.vlmc, self.hub, self.home = vlmc, hub, home
        self.cache = home / ".cache/huggingface/hub"
        self.plan = home / "model.plan"

    def start(self, *flags, model=MODEL, **variables):
        environment = {"HOME": str(self.home), "HF_ENDPOINT": self.hub.url(self.hub.front), **variables}
        command = [self.vlmc, "compile", model, "--target", "cpu", "-o", self.plan, *flags]
        return subprocess.Popen(command, env=environment, cwd=self.home, stderr=subprocess.PIPE, text=True)

    def compiles(self, *flags, **options):
        with self.start(*flags, **options) as process:
            log = process.communicate(timeout=60)[1]
        assert process.returncode == 0, log
        return log

    def fails(self, *flags, **options):
        with self.start(*flags, **options) as process:
            log = process.communicate(timeout=60)[1]
        assert process.returncode == 1, log
        assert not self.plan.exists()
        return log

    def blobs(self):
        return sorted(path.name for path in self.cache.glob("*/blobs/*"))


@pytest.fixture
def user(bin_dir, hub, tmp_path):
    return User(bin_dir / "vlmc", hub, tmp_path)


def sharded(files, names):
    tensors = list(safetensors.numpy.load(files[WEIGHTS]).items())
    shards = {name: dict(tensors[index :: len(names)]) for index, name in enumerate(names)}
    weight_map = {tensor: name for name, shard in shards.items() for tensor in shard}
    others = {name: content for name, content in files.items() if name != WEIGHTS}
    contents = {name: safetensors.numpy.save(shard) for name, shard in shards.items()}
    return others | contents | {INDEX: json.dumps({"weight_map": weight_map}).encode()}


def hang_up(handler):
    return False


def test_downloads_only_what_it_needs_and_only_once(user, hub):
    assert f"Downloading the weights of {MODEL}" in user.compiles()
    first = user.plan.read_bytes()
    assert user.compiles() == ""
    assert hub.downloads() == dict.fromkeys([*SETTINGS, WEIGHTS], 1)
    assert user.plan.read_bytes() == first


def test_downloads_the_files_of_a_vision_processor(user, hub, files):
    names = [
        "chat_template.json",
        "processor_config.json",
        "preprocessor_config.json",
        "video_preprocessor_config.json",
    ]
    hub.publish(files | {name: json.dumps({"name": name}).encode() for name in names})
    user.compiles()
    assert set(hub.downloads()) == {*SETTINGS, WEIGHTS, *names}


def test_finds_shards_through_the_index(user, hub, files):
    names = [f"part {index}.safetensors" for index in range(3)]
    hub.publish(sharded(files, names))
    user.compiles()
    assert set(hub.downloads()) == {*SETTINGS, INDEX, *names}
    user.compiles(HF_HUB_OFFLINE="1")


def test_dummy_weights_need_no_weights(user, hub):
    user.compiles("--load-format", "dummy")
    assert set(hub.downloads()) == SETTINGS


def test_refuses_a_model_before_downloading_its_weights(user, hub, files):
    config = json.loads(files["config.json"]) | {"architectures": ["UnheardOfLM"], "model_type": "unheard_of"}
    hub.publish(files | {"config.json": json.dumps(config).encode()})
    assert "UnheardOfLM" in user.fails()
    assert WEIGHTS not in hub.downloads()


def test_huggingface_hub_reuses_our_files(user, hub, files):
    user.compiles()
    report = scan_cache_dir(user.cache)
    assert not report.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in report.repos] == [(MODEL, 4, {"main"})]
    for name in ("config.json", WEIGHTS):
        path = hf_hub_download(MODEL, name, cache_dir=user.cache, local_files_only=True)
        assert Path(path).read_bytes() == files[name]
        assert os.readlink(path) == f"../../blobs/{etag_of(name, files[name])}"


def test_we_reuse_the_files_of_huggingface_hub(user, hub):
    for name in [*SETTINGS, WEIGHTS]:
        hf_hub_download(MODEL, name, cache_dir=user.cache, endpoint=hub.url(hub.front), token=False)
    hub.seen.clear()
    user.compiles()
    assert not hub.downloads()


@pytest.mark.parametrize(
    ("variable", "below"), [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")]
)
def test_variables_choose_the_cache(user, variable, below):
    user.compiles(**{variable: "~/elsewhere"})
    assert (user.home / "elsewhere" / below / "models--acme--tiny/refs/main").exists()


def test_revisions_share_unchanged_files(user, hub, files):
    commit = hub.publish(files | {"generation_config.json": b'{"temperature": 0.5}'}, ref="refs/pr/1")
    user.compiles()
    hub.seen.clear()
    user.compiles("--revision", "refs/pr/1")
    assert set(hub.downloads()) == {"generation_config.json"}
    assert (user.cache / "models--acme--tiny/refs/refs/pr/1").read_text() == commit
    user.compiles("--revision", commit, HF_HUB_OFFLINE="1")


def test_follows_a_renamed_model(user, hub):
    hub.gate_token = TOKEN
    user.compiles(model="acme/old-name", HF_TOKEN=TOKEN)


def test_resumes_after_each_broken_connection(user, hub, files):
    hub.cut_after = 100_000
    user.compiles()
    starts = range(100_000, len(files[WEIGHTS]), 100_000)
    assert [seen.range for seen in hub.seen if seen.storage] == [None, *(f"bytes={start}-" for start in starts)]


@pytest.mark.parametrize("honours_range", [True, False])
def test_resumes_an_earlier_run(user, hub, files, honours_range):
    hub.cut_after = 100_000
    hub.before_reply = lambda handler: not handler.headers["Range"] or handler.reply(403)
    user.fails()
    assert etag_of(WEIGHTS, files[WEIGHTS]) + ".incomplete" in user.blobs()

    hub.cut_after, hub.before_reply, hub.honours_range = None, lambda handler: True, honours_range
    hub.seen.clear()
    user.compiles()
    assert [seen.range for seen in hub.seen if seen.storage] == ["bytes=100000-"]
    assert not any(name.endswith(".incomplete") for name in user.blobs())


def test_retries_a_busy_hub(user, hub):
    refused = set()

    def refuse_once(handler):
        request = (handler.command, handler.path)
        if request in refused:
            return True
        refused.add(request)
        return handler.reply(503 if handler.command == "GET" else 429)

    hub.before_reply = refuse_once
    user.compiles()


def test_discards_a_corrupt_download(user, hub, files):
    hub.damage = lambda content: content[:-1] + bytes([content[-1] ^ 1])
    assert f"but the hub lists {etag_of(WEIGHTS, files[WEIGHTS])}; it was discarded" in user.fails()
    assert len(user.blobs()) == len(SETTINGS)
    hub.damage = lambda content: content
    user.compiles()


def test_refuses_more_bytes_than_announced(user, hub, files):
    hub.damage = lambda content: content + b"more"
    assert f"{WEIGHTS}: the hub sent more than the {len(files[WEIGHTS])} bytes" in user.fails()


def test_a_second_download_waits_for_the_first(user, hub):
    arrived, release = threading.Event(), threading.Event()

    def hold_weights(handler):
        if handler.server is hub.storage:
            arrived.set()
            release.wait(60)
        return True

    hub.before_reply = hold_weights
    with user.start() as first:
        assert arrived.wait(60)
        with user.start() as second:
            waited = any(f"Waiting for another download of {WEIGHTS}" in line for line in second.stderr)
            release.set()
            assert (waited, first.wait(60), second.wait(60)) == (True, 0, 0)
    assert hub.downloads()[WEIGHTS] == 1


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(user, hub, source):
    hub.gate_token = TOKEN
    if source == "file":
        user.cache.mkdir(parents=True)
        (user.cache.parent / "token").write_text(TOKEN + "\n")
    log = user.compiles(**({"HF_TOKEN": TOKEN} if source == "variable" else {}))
    assert {(seen.storage, seen.authorization) for seen in hub.seen} == {(False, f"Bearer {TOKEN}"), (True, None)}
    assert TOKEN not in log


def test_a_gated_model_says_how_to_get_access(user, hub):
    hub.gate_token = TOKEN
    assert f"gated; ask for access at {hub.url(hub.front)}/{MODEL} and set HF_TOKEN" in user.fails()
    log = user.fails(HF_TOKEN="hf_wrong")
    assert "check that the token in use may read it" in log
    assert "hf_wrong" not in log
    assert "control character" in user.fails(HF_TOKEN="hf_a\r\nb")


def test_names_what_is_missing(user, hub, files):
    assert "acme/other: not found here or on the hub (HTTP 401" in user.fails(model="acme/other")
    assert "no such revision; check --revision" in user.fails("--revision", "v9")
    hub.publish({name: files[name] for name in SETTINGS})
    assert f"has neither {WEIGHTS} nor {INDEX}" in user.fails()
    hub.publish({"model.gguf": b""})
    assert "has no config.json" in user.fails()
    incomplete = sharded(files, ["a.safetensors", "b.safetensors"])
    del incomplete["b.safetensors"]
    hub.publish(incomplete)
    assert "names b.safetensors, which the repository lacks" in user.fails()


def test_offline_mode_uses_the_cache_alone(user, hub):
    assert "HF_HUB_OFFLINE is set and the cache in" in user.fails(HF_HUB_OFFLINE="1")
    assert not hub.seen
    user.compiles("--load-format", "dummy")
    user.plan.unlink()
    assert f"lacks {WEIGHTS}" in user.fails(HF_HUB_OFFLINE="true")
    user.compiles(HF_HUB_OFFLINE="0")
    hub.seen.clear()
    user.compiles(HF_HUB_OFFLINE="1")
    assert not hub.seen


def test_the_cache_serves_when_the_hub_cannot_be_reached(user, hub):
    user.compiles()
    user.plan.unlink()
    hub.before_reply = hang_up
    assert "check the network and HF_ENDPOINT" in user.fails(HF_HUB_CACHE=str(user.home / "empty"))
    assert f"Using the cached {MODEL}: cannot reach" in user.compiles()


def test_a_failed_update_leaves_the_earlier_snapshot_in_use(user, hub, files):
    user.compiles()
    first = user.plan.read_bytes()
    user.plan.unlink()
    hub.publish(sharded(files, ["a.safetensors"]))
    hub.damage = lambda content: bytes(len(content))
    user.fails()
    user.compiles(HF_HUB_OFFLINE="1")
    assert user.plan.read_bytes() == first


def test_names_from_the_hub_stay_inside_the_cache(user, hub, files):
    for name in ("../../../../../../out.safetensors", str(user.home / "out.safetensors")):
        hub.publish(sharded(files, [name]))
        assert "expected the name of a file in that folder" in user.fails()
    hub.commits["../../../../../out"], hub.refs["main"] = files, "../../../../../out"
    assert "did not answer with a commit" in user.fails()
    hub.publish(files)
    hub.etag_of = lambda name, content: "../../../../../out"
    assert "did not answer with a usable ETag" in user.fails()
    assert "--revision: expected a branch" in user.fails("--revision", "../../../../../out")
    assert [path.name for path in user.home.iterdir()] == [".cache"]


def test_a_page_that_is_not_the_hub_is_refused(user, hub):
    hub.before_reply = lambda handler: handler.reply(200, body=b"<html>Sign in to the guest network</html>")
    assert "did not answer with a commit and a list of files; check HF_ENDPOINT" in user.fails()
    hub.before_reply = lambda handler: handler.reply(302, {"Location": handler.path})
    assert "redirected more than 10 times" in user.fails()


def test_certificates_are_checked(user, hub):
    key, certificate = user.home / "key.pem", user.home / "certificate.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    accept = hub.front.get_request

    def accept_securely():
        connection, address = accept()
        return context.wrap_socket(connection, server_side=True), address

    hub.front.get_request = accept_securely
    endpoint = hub.url(hub.front).replace("http:", "https:")
    assert "set SSL_CERT_FILE" in user.fails(HF_ENDPOINT=endpoint)
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
        assert "Using the cached" not in user.compiles(HF_ENDPOINT=endpoint, **{variable: str(certificate)})
