pool: a
mode: plain
hook: {enabled: false, phase: pre-install, pool: a}
exporter: {enabled: false, port: 9400}
sub: {enabled: true}
extra: {}
