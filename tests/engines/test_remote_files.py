"""`files` on S3 and GCS, against local emulators."""

import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.engine
PROGRAMS = Path(sys.executable).parent


def s3(serve):
    port = serve(lambda port: [PROGRAMS / "moto_server", "-H", "127.0.0.1", "-p", port])
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "none", "secret": "none"}
    return options, {"AWS_EC2_METADATA_DISABLED": "true"}


def gs(serve):
    emulator = [PROGRAMS / "gcp-storage-emulator", "start", "--host", "127.0.0.1", "--in-memory"]
    url = f"http://127.0.0.1:{serve(lambda port: [*emulator, '--port', port])}"
    return {"endpoint_url": url, "token": "anon", "project": "test"}, {
        "STORAGE_EMULATOR_HOST": url,
        "NO_GCE_CHECK": "true",
        "GCSFS_NO_TELEMETRY": "1",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }


@pytest.mark.parametrize("store", [s3, gs])
def test_remote_files_are_opened_in_the_workers(store, serve, script):
    options, variables = store(serve)
    source = f"""
        import time, fsspec, pytest
        from parloop import files, foreach
        scheme, options = {store.__name__!r}, {options!r}
        system = fsspec.filesystem(scheme, **options)
        system.mkdir("bucket")
        for name, data in {{"b.txt": b"b", "a é.txt": b"", "in/c.txt": b"c", "d.csv": b"d"}}.items():
            system.pipe(f"bucket/{{name}}", data)
        loop = foreach(path=files(f"{{scheme}}://bucket/**/*.txt", **options))
        for backend in "sequential", "auto", "fork", "cluster":
            assert loop.dopar(lambda path: path.read_text(), backend=backend) == ["", "b", "c"]
            paths = files(f"{{scheme}}://bucket/*.txt", **options)
            assert all(path.exists() for path in paths)
            numbered = foreach(enumerate(paths))
            assert numbered.dopar(lambda n, path: path.read_text(), backend=backend) == ["", "b"]
        with pytest.raises(FileNotFoundError):
            files(f"{{scheme}}://bucket/*.log", **options)

        def read(path): return path.read_text(), time.time()
        first = loop.checkpoint("db").dopar(read)
        system.pipe("bucket/b.txt", b"changed")
        second = loop.checkpoint("db").dopar(read)
        print(second[::2] == first[::2], second[1][0])
    """
    assert script(source, env=variables) == "True changed"
