name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  sql-server:
    runs-on: ubuntu-24.04
    services:
      server:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_SA_PASSWORD: Throwaway-1433
        ports: ["127.0.0.1:1433:1433"]
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -U sa -P Throwaway-1433 -Q 'SELECT 1'"
          --health-interval 5s --health-retries 60
    env:
      IBB_TEST_MSSQL_URL: mssql://sa:Throwaway-1433@127.0.0.1:1433/master?trust_server_certificate=true
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - run: scripts/test

  oracle:
    runs-on: ubuntu-24.04
    services:
      server:
        image: gvenzl/oracle-free:23-slim-faststart
        env:
          ORACLE_PASSWORD: Throwaway1521
        ports: ["127.0.0.1:1521:1521"]
        options: --health-cmd healthcheck.sh --health-interval 10s --health-retries 60
    env:
      IBB_TEST_ORACLE_URL: oracle://system:Throwaway1521@127.0.0.1:1521/FREEPDB1
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - name: Allow SYSTEM to grant DBMS_FLASHBACK to the test users
        run: |
          docker exec -i ${{ job.services.server.id }} sqlplus -s / as sysdba <<'SQL'
          WHENEVER SQLERROR EXIT FAILURE
          ALTER SESSION SET CONTAINER = FREEPDB1;
          GRANT EXECUTE ON SYS.DBMS_FLASHBACK TO system WITH GRANT OPTION;
          SQL
      - run: scripts/test
