$schema: http://json-schema.org/draft-07/schema#
title: A Landfall Scenario, Cluster or Steps file
type: object
required: [apiVersion, kind]
properties:
  apiVersion: {const: landfall/v1}
  kind: {enum: [Scenario, Cluster, Steps, Profile]}

definitions:
  # Any value may be a variable, and most lists may be one item.
  variable: &variable {type: string, pattern: '\$\{\{'}
  text: &text {type: [string, number, boolean, "null"]}
  texts: &texts {type: [array, string, number, boolean, "null"], items: *text}
  flag: &flag {type: [boolean, string, "null"], pattern: '^(true|false)$|\$\{\{'}
  count: &count {type: [integer, string, "null"], minimum: 0, pattern: '^[0-9]+$|\$\{\{'}
  anyMap: &anyMap {<<: *variable, type: [object, string, "null"]}
  map: &map {<<: *anyMap, additionalProperties: false}
  maps: &maps {<<: *map, type: [object, array, string, "null"]}
  mapOrText: &mapOrText {type: [object, string], additionalProperties: false}
  reason: {anyOf: [{enum: []}, *variable]}
  because: {description: The reason that must keep it away., anyOf: [{enum: []}, *variable]}
  profile: {type: string, description: "A provider's labels, taints and admission settings, or the path of a profile."}
  selector: &selector {<<: *map, properties: {selector: {type: string, description: "Labels, as for kubectl: a=b,!c"}}}
  set:
    anyOf:
      - {type: [string, number]}
      - *selector
      - {type: array, items: {$ref: "#/definitions/set"}}
      - {<<: *map, properties: {of: {$ref: "#/definitions/set"}, except: {$ref: "#/definitions/set"}}}
  nodes: &nodes
    description: A group or node, a keyword, {selector}, a list of those, or {of, except}.
    allOf: [$ref: "#/definitions/set"]
    examples: [all, workers, control-plane, gpu, selected]
  workloads: &workloads
    description: KIND/NAME or NAMESPACE/KIND/NAME with * globs, operands, {selector}, a list of those, or {of, except}.
    allOf: [$ref: "#/definitions/set"]
    examples: [operands, daemonset/*]
  when: &when {<<: *text, description: "true, false, A == B or A != B."}
  vars: &vars {<<: *anyMap, description: Values for variables.}
  namespace: &namespace {<<: *text, description: For objects that name none. It is created if it is missing.}

  taint:
    type: [string, object, array, "null"]
    description: "As kubectl spells them: key=value:NoSchedule."
    additionalProperties: false
    items: {$ref: "#/definitions/taint"}
    properties: {key: *text, value: *text, effect: *text, timeAdded: *text}
  groups:
    <<: *maps
    items: {$ref: "#/definitions/groups"}
    required: [name]
    properties:
      name: {<<: *text, description: One node has this name; several are NAME-1 to NAME-N.}
      count: *count
      role: {anyOf: [enum: [worker, control-plane], *variable]}
      gpus: {<<: *count, description: The hardware. Something still has to discover and advertise it.}
      vendor: {<<: *text, examples: [nvidia, amd, intel]}
      product: *text
      labels: *anyMap
      taints: {$ref: "#/definitions/taint"}
      annotations: *anyMap
      os: {<<: *text, default: linux}
      arch: {<<: *text, default: amd64}
      cpu: {<<: *text, default: 16}
      memory: {<<: *text, default: 64Gi}
      pods: {<<: *count, default: 110}
      advertises: {description: "Resources that a service on the host advertises, with no pod."}
  cluster:
    <<: *mapOrText
    description: A map, or the path of a Cluster file, a kind config or a dump of Nodes.
    properties: &cluster
      nodes: {$ref: "#/definitions/groups"}
      kubernetes: {<<: *text, description: 'The minor version, such as "1.34".'}
      profile: {$ref: "#/definitions/profile"}
      from: {<<: *text, description: A dump whose Nodes stand in the place of `nodes`.}
      admission:
        <<: *map
        properties:
          podSecurity: {<<: *text, examples: [privileged, baseline, restricted]}
          criticalPodQuota: *flag
          extendedResourceToleration: *flag

  standIns:
    <<: *maps
    description: What pods are taken to do, since their containers never run.
    items: {$ref: "#/definitions/standIns"}
    properties:
      workloads: *workloads
      image: {<<: *text, description: A glob on the image.}
      advertises: {description: "Resources, or a map of them to counts."}
      replicas: {<<: *count, description: How many times each GPU is offered.}
      draDriver: *text
      labels: *anyMap
      removesLabel: *texts
      removesTaint: *texts
      behaves: {anyOf: [enum: [runs, succeeds, fails, hangsInInit], *variable]}

  everyCheck:
    properties: &check
      name: *text
      remediation: {<<: *text, description: Printed with its failure.}
      when: *when
  checks:
    <<: *maps
    description: Waits until the cluster has settled, and then judges all of these.
    items: {$ref: "#/definitions/checks"}
    properties:
      when: *when
      scheduled:
        <<: *map
        description: The workloads have their pods on these nodes.
        required: [workloads, nodes]
        properties:
          <<: *check
          workloads: *workloads
          nodes: *nodes
          only: {<<: *flag, description: And nowhere else.}
          ready: {<<: *flag, description: And they are Ready.}
      notScheduled:
        <<: *map
        description: No pod is on these nodes, and none could be.
        required: [workloads, nodes]
        properties: {<<: *check, workloads: *workloads, nodes: *nodes, because: {$ref: "#/definitions/because"}}
      everythingScheduled:
        <<: *map
        description: Every workload wants a pod, and has them all bound.
        properties: {<<: *check, except: *workloads}
      singleAdvertiser:
        <<: *map
        description: Each node has exactly one advertiser of the resource.
        properties: {<<: *check, resource: &resource {<<: *text, default: nvidia.com/gpu}, nodes: *nodes, by: *workloads}
      allocates:
        <<: *map
        description: A pod that asks for one device runs on each node.
        properties: {<<: *check, resource: *resource, deviceClass: *text, nodes: *nodes}
      nodeLabel:
        <<: *map
        description: Each node has key=value, or for "!key" lacks the key.
        required: [nodes, rule]
        properties: {<<: *check, nodes: *nodes, rule: *text}
      nodeCount:
        <<: *map
        description: There are this many of the nodes.
        required: [nodes]
        properties: {<<: *check, nodes: *nodes, min: *count, max: *count}
      valuesConsumed:
        <<: *map
        description: Every Helm value reaches the render, and the API server kept every field.
        properties: {<<: *check, except: *texts}
      rolledOut: &ofWorkloads
        <<: *map
        description: All pods are of the newest template, and Ready.
        required: [workloads]
        properties: {<<: *check, workloads: *workloads}
      undisturbed: {<<: *ofWorkloads, description: "No pod was deleted, evicted or preempted since the last `expect`."}
      noLikelyMistake: {<<: *map, description: What `landfall try` looks for., properties: *check}
      match: {<<: *anyMap, description: Some object matches this assertion tree.}
      each:
        <<: *map
        description: Every one of the workloads or nodes matches the assertion tree.
        required: [match]
        properties: {<<: *check, workloads: *workloads, nodes: *nodes, match: *anyMap}

  steps:
    <<: *maps
    items: {$ref: "#/definitions/steps"}
    properties:
      when: *when
      expect: {$ref: "#/definitions/checks"}
      apply:
        <<: *map
        description: Applies manifests over what is there.
        properties:
          files: {<<: *texts, description: "Files, folders and globs, from this file's folder."}
          objects: {description: Objects that are written out here.}
          kustomize: *texts
          namespace: *namespace
          replace: {<<: *anyMap, description: "Text in the files, and what takes its place."}
      helm:
        <<: *map
        description: Installs or upgrades a chart with real Helm.
        properties:
          chart: {<<: *text, description: "A folder, an archive, a URL, or a name in `repo`."}
          repo: *text
          version: *text
          release: *text
          namespace: *namespace
          values: {description: Files and inline maps. Later ones win.}
          set: {description: "key=value, as for --set."}
          uninstall: *flag
      bundle: {<<: *text, description: The folder of an AICR bundle.}
      gpuOperator:
        <<: *map
        description: Starts the model of the GPU Operator.
        properties:
          version: *text
          clusterPolicy: {description: "A path or a spec; by default the one in the cluster."}
          assets: *text
          namespace: *namespace
          daemonsetsNodeSelector: {anyOf: [enum: [ignored, overwrites, protected], *variable]}
          optional: *flag
      controller:
        <<: *map
        description: Runs a real controller for the rest of the scenario.
        properties: {command: *texts, image: *text, args: *texts, env: *anyMap, quiet: *text}
      node:
        <<: *map
        description: Changes or adds nodes. A trailing - removes a label or taint.
        properties: {nodes: *nodes, label: *texts, taint: *texts, cordon: *flag, remove: *flag, add: {$ref: "#/definitions/groups"}}
      delete:
        <<: *map
        description: Deletes workloads, only their pods, or the objects in files.
        properties: {workloads: *workloads, podsOf: *workloads, files: *texts, namespace: *text}
      refreshDevices:
        <<: *map
        description: Has device plugins list their devices again. It needs a kubelet.
        properties: {workloads: *workloads}
      run: {<<: *text, description: "A script for sh, with kubectl and KUBECONFIG."}
      include: {<<: *mapOrText, description: The steps of another file., properties: {file: *text, vars: *vars}}
      chainsaw:
        <<: *mapOrText
        description: Runs the Chainsaw Tests in a file, folder or glob.
        properties: {path: *text, config: *text, values: {}}

  reproduces:
    description: The findings that this variant is meant to fail with.
    anyOf:
      - $ref: "#/definitions/reason"
      - {type: array, items: {$ref: "#/definitions/reproduces"}}
      - {<<: *map, required: [reason], properties: {reason: {$ref: "#/definitions/reason"}, workload: *text, node: *text}}
  variants:
    <<: *maps
    description: Each runs on a clean cluster.
    items: {$ref: "#/definitions/variants"}
    required: [name]
    properties: {name: *text, description: *text, vars: *vars, reproduces: {$ref: "#/definitions/reproduces"}}
  everyFile:
    properties: &file {apiVersion: {}, kind: {}, name: *text, description: *text}

allOf:
  - if: {properties: {kind: {const: Scenario}}}
    then:
      additionalProperties: false
      required: [name, steps]
      properties:
        <<: *file
        bug: {<<: *text, description: The link of the report that it reproduces.}
        tags: *texts
        vars: *vars
        requires: {<<: *texts, examples: [[kubelet]]}
        timeout: {<<: *text, description: The limit on each wait., default: 60s}
        cluster: {$ref: "#/definitions/cluster"}
        standIns: {$ref: "#/definitions/standIns"}
        realImages: {<<: *texts, description: Images that really run. It needs a kubelet.}
        steps: {$ref: "#/definitions/steps"}
        variants: {$ref: "#/definitions/variants"}
        matrix:
          <<: *anyMap
          description: Runs every combination of these variables.
          additionalProperties: {anyOf: [type: array, {<<: *map, properties: {files: *texts}}]}
  - if: {properties: {kind: {const: Cluster}}}
    then: {additionalProperties: false, properties: {<<: [*file, *cluster]}}
  - if: {properties: {kind: {const: Steps}}}
    then:
      additionalProperties: false
      required: [steps]
      properties: {<<: *file, vars: *vars, steps: {$ref: "#/definitions/steps"}}
