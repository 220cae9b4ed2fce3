# The image runs this once, on a new volume.
for service in gateway sandbox bills attempts ledger payouts reconciler notifier; do
    psql --set ON_ERROR_STOP=1 --set name="$service" --set password="$POSTGRES_PASSWORD" <<'SQL'
CREATE ROLE :name LOGIN PASSWORD :'password';
CREATE DATABASE :name OWNER :name;
SQL
done
psql --command 'ALTER ROLE postgres PASSWORD NULL'
