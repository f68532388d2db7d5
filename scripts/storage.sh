# shellcheck shell=bash disable=SC2154
# Sourced after setup.sh: a temporary S3 server on loopback, and Spark.

# Installs SeaweedFS from conda-forge. Fails if it is missing and micromamba is unavailable.
ensure_s3_server() {
    PATH=$PATH:$tools_directory/s3/bin
    if ! command -v weed >/dev/null && command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$tools_directory/s3" --channel conda-forge seaweedfs
    fi
    command -v weed >/dev/null
}

start_s3() {
    local data_directory=$temp_directory/s3
    local port master_port flag_name port_flags=()
    mkdir "$data_directory"
    echo '{"identities": [{"name": "tester", "actions": ["Admin", "Read", "Write", "List"],
        "credentials": [{"accessKey": "tester", "secretKey": "not-a-real-secret"}]}]}' >"$data_directory/keys.json"
    port=$(find_free_port)
    master_port=$(find_free_port)
    for flag_name in master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc; do
        port_flags+=("-$flag_name=$(find_free_port)")
    done
    weed -logtostderr server -dir="$data_directory" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
        "${port_flags[@]}" -master.port="$master_port" -master.volumeSizeLimitMB=1000 -volume.max=30 \
        -volume.minFreeSpace=0 -volume.preStopSeconds=0 -filer.localSocket="$data_directory/filer.sock" \
        -s3 -s3.port="$port" -s3.port.iceberg=0 -s3.config="$data_directory/keys.json" \
        -s3.localSocket="$data_directory/s3.sock" >"$data_directory/log" 2>&1 &
    export IBB_TEST_S3_ENDPOINT=http://127.0.0.1:$port
    # Creates the bucket, retrying until the server is ready.
    if ! curl --silent --show-error --fail --output /dev/null --retry 60 --retry-delay 1 --retry-all-errors \
        --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 --user tester:not-a-real-secret \
        --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
        --request PUT "$IBB_TEST_S3_ENDPOINT/bundles" 2>"$data_directory/curl"; then
        tail "$data_directory/log" "$data_directory/curl" >&2
        return 1
    fi
}

# Spark is large, so it is installed only if Java 17 or later is available.
ensure_spark() {
    java --version 2>/dev/null | grep -qE '^\w+ (1[7-9]|2[0-9])' || return 0
    "$IBB_TEST_PYTHON" -m pip install --quiet --disable-pip-version-check 'pyspark>=4,<5'
    export IBB_TEST_SPARK_PYTHON=$IBB_TEST_PYTHON
}
