apiVersion: landfall/v1
kind: Scenario
name: argo-cd
cluster: files/two-workers.yaml
steps:
  - gitops: {path: files/gitops/argo.yaml, root: files, only: "${{ only }}"}
  - run: test -z "$(helm list --all-namespaces --short)"
  - expect:
      - scheduled: {workloads: own/ds/plain, nodes: a, only: true}
variants:
  - {name: makes-no-release, vars: {only: plain}}
  - name: runs-an-upgrade-hook-on-the-first-sync
    vars: {only: hook-on-b}
    reproduces: {reason: UntoleratedTaint, workload: job/hook, node: b}
  - {name: creates-no-namespace-unasked, vars: {only: no-option}, reproduces: ApplyRejected}
  - {name: puts-nothing-in-default, vars: {only: no-destination}, reproduces: ApplyRejected}
---
apiVersion: landfall/v1
kind: Scenario
name: argo-cd-namespace
cluster: files/two-workers.yaml
steps:
  - apply:
      objects:
        apiVersion: v1
        kind: Namespace
        metadata: {name: "${{ only }}", labels: {pod-security.kubernetes.io/enforce: restricted, team: ml}}
  - gitops: {path: files/gitops/argo.yaml, root: files, only: "${{ only }}"}
  - run: kubectl get namespace --selector team=ml | grep ${{ only }}
  - expect:
      - scheduled: {workloads: "ds/${{ only }}", nodes: a}
variants:
  - {name: keeps-its-labels, vars: {only: unlabelled}, reproduces: AdmissionRefused}
  - {name: gets-the-managed-labels, vars: {only: privileged}}
---
apiVersion: landfall/v1
kind: Scenario
name: flux
vars: {given: {}, then: {run: "true"}, workload: "*/ds/*", nodes: a}
cluster: files/two-workers.yaml
steps:
  - gitops: {path: files/gitops/flux/cluster.yaml, root: files, only: "${{ only }}", vars: "${{ given }}"}
  - "${{ then }}"
  - expect:
      - scheduled: {workloads: "${{ workload }}", nodes: "${{ nodes }}", only: true}
variants:
  - name: tries-again-and-post-renders
    vars:
      only: patched
      then: {run: kubectl get daemonset --namespace late --selector team=ml | grep late-patched}
      workload: late/ds/late-patched
      nodes: b
  - {name: a-patch-does-not-fit, vars: {only: patched, given: {field: absent}}, reproduces: ApplyRejected}
  - {name: creates-no-namespace-unasked, vars: {only: uncreated}, reproduces: ApplyRejected}
  - {name: puts-nothing-in-default, vars: {only: loose}, reproduces: ApplyRejected}
  - {name: assumes-the-namespace-of-a-helm-release, vars: {only: inside}}
---
apiVersion: landfall/v1
kind: Scenario
name: flux-cannot-apply-a-helm-release-in-the-namespace-that-it-would-create
strict: true
cluster: files/two-workers.yaml
steps:
  - gitops: {path: files/gitops/flux/cluster.yaml, root: files, only: inside}
  - expect:
      - scheduled: {workloads: own/ds/inside, nodes: a}
variants:
  - {name: refused, reproduces: ApplyRejected}
---
apiVersion: landfall/v1
kind: Scenario
name: a-flux-bundle-gets-its-values
cluster: files/two-workers.yaml
steps:
  - run: |
      mkdir -p '${{ scratch }}/bundle/001-w' && cp -r files/chart '${{ scratch }}/bundle/' && cd '${{ scratch }}/bundle'
      echo 'resources: [001-w/helmrelease.yaml]' > kustomization.yaml
      cat > 001-w/helmrelease.yaml <<END
      apiVersion: helm.toolkit.fluxcd.io/v2
      kind: HelmRelease
      metadata: {name: w, namespace: flux-system}
      spec:
        targetNamespace: own
        install: {createNamespace: true}
        chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: bundle}}}
        values: {pool: b}
      END
  - bundle: "${{ scratch }}/bundle"
  - expect:
      - scheduled: {workloads: own/ds/own-w, nodes: b, only: true}
---
apiVersion: landfall/v1
kind: Scenario
name: argo-cd-and-a-large-object
cluster: files/two-workers.yaml
steps:
  - run: |
      cp files/agent.yaml '${{ scratch }}' && cd '${{ scratch }}'
      printf '{apiVersion: v1, kind: ConfigMap, metadata: {name: large}, data: {a: x%0270000d}}' 0 > large.yaml
      cat > application.yaml <<END
      apiVersion: argoproj.io/v1alpha1
      kind: Application
      metadata: {name: own}
      spec: {destination: {namespace: default}, source: {path: .}, syncPolicy: {syncOptions: [${{ option }}]}}
      END
  - gitops: {path: "${{ scratch }}/application.yaml", root: "${{ scratch }}"}
  - expect:
      - scheduled: {workloads: ds/agent, nodes: a}
variants:
  - {name: client-side, vars: {option: Validate=true}, reproduces: ApplyRejected}
  - {name: server-side, vars: {option: ServerSideApply=true}}
