# shellcheck shell=bash
# Sourced by the other scripts: installs missing dependencies, and runs temporary servers on loopback.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools_directory=${IBB_TOOLS:-$PWD/target/tools}
temp_directory=$(mktemp -d)
chmod 755 "$temp_directory"

# Installs the Debian packages that are missing. On other systems, they must be installed beforehand.
ensure_packages() {
    command -v apt-get >/dev/null || return 0
    local package missing_packages=() sudo_prefix=()
    for package; do
        dpkg -s "$package" >/dev/null 2>&1 || missing_packages+=("$package")
    done
    [ ${#missing_packages[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo_prefix=(sudo)
    "${sudo_prefix[@]}" apt-get update -qq
    "${sudo_prefix[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing_packages[@]}" >/dev/null
}

# The default build links the system's OpenSSL.
ensure_build_dependencies() {
    ensure_packages build-essential libssl-dev pkg-config
}

ensure_python() {
    python3 -c 'import ensurepip' 2>/dev/null || ensure_packages python3-venv
    if ! cmp -s scripts/requirements.txt "$tools_directory/requirements.txt"; then
        python3 -m venv "$tools_directory"
        "$tools_directory/bin/pip" install --quiet --requirement scripts/requirements.txt
        cp scripts/requirements.txt "$tools_directory"
    fi
    export PATH=$tools_directory/bin:$PATH IBB_TEST_PYTHON=$tools_directory/bin/python
}

ensure_postgres() {
    local bin_directory
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null ||
        ensure_packages postgresql
    for bin_directory in /usr/lib/postgresql/*/bin; do
        PATH=$bin_directory:$PATH
    done
}

# Puts PostgreSQL 18 from conda-forge first on PATH. Fails if micromamba is missing or cannot install it.
use_latest_postgres() {
    command -v micromamba >/dev/null || return 1
    local prefix=$tools_directory/postgres-18
    # The server's user may be unable to read the checkout.
    run_as_postgres test -x "$tools_directory" || prefix=$temp_directory/postgres-18
    if [ ! -x "$prefix/bin/initdb" ]; then
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge postgresql=18 || return 1
    fi
    # Links only these programs, because others in the prefix, such as openssl, would shadow the system's.
    mkdir "$temp_directory/postgres-bin"
    ln -s "$prefix"/bin/{initdb,pg_ctl,pg_basebackup,pg_dump,psql} "$temp_directory/postgres-bin"
    PATH=$temp_directory/postgres-bin:$PATH
}

# run_demo INSTALL_METHOD BINARY. Runs `ibb demo` outside the checkout.
run_demo() {
    local working_directory
    working_directory=$(mktemp -d "$temp_directory/demo.XXXXXX")
    (cd "$working_directory" && "$2" demo --quiet >/dev/null)
    echo "ok: installed from $1 ($SECONDS s elapsed)"
}

find_free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# PostgreSQL does not run as root, so root runs the command as the user `postgres`. Other users run it directly.
run_as_postgres() {
    if [ "$(id -u)" = 0 ]; then
        (cd / && runuser -u postgres -- env "PATH=$PATH" "$@")
    else
        "$@"
    fi
}

# start_postgres NAME PORT [SERVER OPTIONS]
start_postgres() {
    create_data_directory "$1"
    run_as_postgres initdb --no-sync --auth trust --username postgres --encoding UTF8 --no-locale \
        "$temp_directory/$1.postgres" >/dev/null
    launch_postgres "$@"
}

# start_standby NAME PORT PRIMARY_PORT
start_standby() {
    create_data_directory "$1"
    run_as_postgres pg_basebackup --no-sync --checkpoint fast --write-recovery-conf \
        --pgdata "$temp_directory/$1.postgres" --dbname "postgres://postgres@127.0.0.1:$3"
    launch_postgres "$1" "$2" "-c fsync=off"
}

# start_pgbouncer PORT SERVER_PORT. Its databases `session` and `transaction` are pools in those modes.
start_pgbouncer() {
    local server="host=127.0.0.1 port=$2 dbname=postgres user=postgres"
    local options=()
    printf '%s\n' '[databases]' "session = $server pool_mode=session" "transaction = $server pool_mode=transaction" \
        '[pgbouncer]' 'listen_addr = 127.0.0.1' "listen_port = $1" 'unix_socket_dir =' 'auth_type = any' \
        >"$temp_directory/pgbouncer.ini"
    [ "$(id -u)" != 0 ] || options=(--user postgres)
    PATH=$PATH:/usr/sbin pgbouncer --quiet "${options[@]}" "$temp_directory/pgbouncer.ini" &
    wait_for_port "$1"
}

# wait_for_port PORT. Fails if the most recent background job exits before PORT accepts connections.
wait_for_port() {
    until (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; do
        kill -0 $!
        sleep 0.2
    done
}

create_data_directory() {
    mkdir -m 700 "$temp_directory/$1.postgres"
    [ "$(id -u)" != 0 ] || chown postgres "$temp_directory/$1.postgres"
}

launch_postgres() {
    local data_directory=$temp_directory/$1.postgres
    run_as_postgres pg_ctl --silent --pgdata "$data_directory" --log "$data_directory/log" start \
        --options "-p $2 -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=300 ${3:-}"
}

stop_servers_and_clean_up() {
    jobs -p | xargs -r kill 2>/dev/null || true
    for data_directory in "$temp_directory"/*.postgres; do
        [ -d "$data_directory" ] || continue
        run_as_postgres pg_ctl --silent --pgdata "$data_directory" --mode immediate stop || true
    done
    rm -rf "$temp_directory"
}
trap stop_servers_and_clean_up EXIT
