# `tilt up` runs the development overlay on a local cluster. See docs/kubernetes.md.
analytics_settings(False)
config.define_string('secrets', usage='The folder of keys and certificates, which are made once.')
SECRETS = config.parse().get('secrets', '.sparelane/tilt')

# Each service, and the local port of its gRPC.
SERVICES = {
    'gateway': 50061, 'bills': 50062, 'attempts': 50063, 'ledger': 50064,
    'payouts': 50065, 'reconciler': 50066, 'notifier': 50067, 'sandbox': 50068,
}
PAGES = {
    'gateway': [port_forward(8443, 8443, 'gateway')],
    'sandbox': [port_forward(8444, 8443, 'sandbox')],
    'notifier': [port_forward(8025, 8025, 'mailbox')],
}

def read(name):
    return str(read_file(os.path.join(SECRETS, name)))

def variables(name):
    return dict([line.split('=', 1) for line in read(name + '.env').splitlines()])

def random(name):
    make = 'umask 077; [ -s "$0" ] || od -An -tx1 -N24 /dev/urandom | tr -d " \\n" >"$0"'
    local(['sh', '-c', make, os.path.join(SECRETS, name)], quiet=True, echo_off=True)
    return read(name)

def store(name, data, kind='Secret'):
    k8s_yaml(encode_yaml({
        'apiVersion': 'v1',
        'kind': kind,
        'metadata': {'name': name, 'namespace': 'sparelane'},
        'stringData' if kind == 'Secret' else 'data': data,
    }))

# What cert-manager, CloudNativePG and an operator supply in production.
local(['./run', 'secrets', SECRETS, '--certificates'], quiet=True)
password = random('postgres.password')
provider = {
    'SPARELANE_PROVIDER_KEY': random('provider.key'),
    'SPARELANE_WEBHOOK_SECRET': 'whsec_' + random('webhook.key'),
}
store('digests', variables('digests'), 'ConfigMap')
store('postgres', {'password': password})
for name in SERVICES.keys() + ['nats', 'postgres']:
    files = ['ca.crt', 'tls.crt', 'tls.key']
    store(name + '-tls', {file: read('%s-tls/%s' % (name, file)) for file in files})
for name in SERVICES:
    store(name, dict(variables(name), **provider))
    store(name + '-db-app', {'uri': 'postgresql://%s:%s@postgres/%s' % (name, password, name)})
    store(name + '-db-ca', {'ca.crt': read('postgres-tls/ca.crt')})

k8s_yaml(kustomize('k8s/development'))

docker_build('sparelane', '.', target='development', live_update=[
    fall_back_on(['pyproject.toml', 'requirements.lock', 'protos']),
    sync('libs', '/app/libs'),
    sync('services', '/app/services'),
])

k8s_resource('postgres', labels='servers', port_forwards='15432:5432')
k8s_resource('nats', labels='servers')
k8s_resource('jaeger', labels='servers', port_forwards=port_forward(16686, 16686, 'traces'))
for name, port in SERVICES.items():
    k8s_resource(name + '-migrate', labels='migrations', resource_deps=['postgres'])
    k8s_resource(
        name,
        labels='services',
        resource_deps=[name + '-migrate', 'nats'],
        port_forwards=PAGES.get(name, []) + [port_forward(port, 50051)],
    )
