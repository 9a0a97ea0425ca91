from asc_pipeline.storage.filesystem import cache, objects


def test_key_containing_version_id_is_literal(bucket):
    plain_url, url = f"{bucket}/a.wav", f"{bucket}/a.wav?versionId=1.wav"
    objects.write_bytes(plain_url, b"plain")
    objects.write_bytes(url, b"literal")
    assert [file.url for file in objects.find_files(bucket)] == [plain_url, url]
    with cache.open_local_copy(objects.stat_file(url)) as path:
        assert path.read_bytes() == objects.read_bytes(url) == b"literal"
    objects.remove_file(url)
    assert (objects.read_bytes(plain_url), objects.read_bytes(url)) == (b"plain", None)
