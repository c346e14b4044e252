apiVersion: landfall/v1
kind: Scenario
name: helm
vars: {values: [], set: [], then: {run: "true"}, nodes: a}
cluster: files/two-workers.yaml
steps:
  - run: "echo 'pool: b' > '${{ scratch }}/values.yaml'"
  - helm: {chart: files/chart, release: w, namespace: own, values: "${{ values }}", set: "${{ set }}"}
  - "${{ then }}"
  - expect:
      - scheduled: {workloads: own/ds/w, nodes: "${{ nodes }}", only: true}
variants:
  - {name: the-later-file-wins, vars: {values: [{pool: a}, files/pool-b.yaml], nodes: b}}
  - {name: set-wins-over-generated-values, vars: {values: "${{ scratch }}/values.yaml", set: pool=a}}
  - name: upgrade-forgets-earlier-values
    vars: {set: {pool: b}, then: {helm: {chart: files/chart, release: w, namespace: own}}}
  - name: uninstall
    vars: {set: [hook.enabled=true, hook.phase=pre-delete], then: {helm: {release: w, namespace: own, uninstall: true}}}
    reproduces: NoSuchWorkload
  - {name: does-not-render, vars: {set: pool=null}, reproduces: ApplyRejected}
  - {name: hook-succeeds, vars: {set: hook.enabled=true, then: {run: "helm status w -n own | grep deployed"}}}
  - name: hook-cannot-land
    vars: {values: {hook: {enabled: true, pool: b, phase: post-install}}}
    reproduces: {reason: UntoleratedTaint, workload: job/hook, node: b}
  - name: hook-is-refused
    vars: {values: {hook: {enabled: true, account: absent}}}
    reproduces: {reason: AdmissionRefused, workload: job/hook}
---
apiVersion: landfall/v1
kind: Scenario
name: values-consumed
vars: {except: []}
cluster: files/two-workers.yaml
steps:
  - helm: {chart: files/chart, values: "${{ values }}"}
  - expect:
      - valuesConsumed: {except: "${{ except }}"}
variants:
  - name: all-read
    vars: {values: {pool: a, mode: plain, exporter: {enabled: false}, sub: {enabled: true, colour: red}, global: {region: eu}}}
  - {name: dropped, vars: {values: {tolerations: []}}, reproduces: DroppedValue}
  - {name: dropped-by-a-subchart, vars: {values: {sub: {color: red}}}, reproduces: DroppedValue}
  - {name: excepted, vars: {values: {sub: {color: red}}, except: sub}}
  - {name: pruned, vars: {values: {extra: {nodeSelektor: {a: b}}}}, reproduces: {reason: PrunedField, workload: ds/sample}}
---
apiVersion: landfall/v1
kind: Scenario
name: kustomize-and-replace
cluster: files/two-workers.yaml
steps:
  - apply: {kustomize: files/kustomize, files: files/kustomize/pod.yaml, replace: {THE POOL: "${{ pool }}"}}
  - expect:
      - scheduled: {workloads: [pod/p, pod/built-p], nodes: all}
variants:
  - {name: lands, vars: {pool: a}}
  - {name: kept-away, vars: {pool: b}, reproduces: [UntoleratedTaint, SelectorMismatch]}
---
apiVersion: landfall/v1
kind: Scenario
name: a-generated-bundle
description: The second component moves the first one's release, so the order shows. No script of the bundle's runs.
cluster: files/two-workers.yaml
steps:
  - run: |
      set -e
      for folder in 002-w 010-w; do
        cp -r files/chart "${{ scratch }}/$folder"
        printf 'exit 1\nhelm upgrade --install w ./ \\\n  --namespace own --create-namespace\n' > "${{ scratch }}/$folder/install.sh"
      done
      cp files/pool-b.yaml '${{ scratch }}/010-w/cluster-values.yaml'
  - bundle: "${{ scratch }}"
  - expect:
      - scheduled: {workloads: own/ds/w, nodes: b, only: true}
---
apiVersion: landfall/v1
kind: Scenario
name: a-hook-acts-and-is-gone
cluster: files/two-workers.yaml
standIns: {workloads: own/job/hook, labels: {prepared: "true"}}
steps:
  - helm: {chart: files/chart, namespace: own, set: hook.enabled=true}
  - expect: {nodeLabel: {nodes: a, rule: prepared=true}}
