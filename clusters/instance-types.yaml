# The devices other than GPUs that a cloud instance type (the label node.kubernetes.io/instance-type) has.
# `efa` is the most EFA interfaces it takes; a node has those it was launched with. `neuroncore` is EC2's count
# of cores, before any grouping into logical cores. `tpu` counts chips.
#
# AWS: aws/karpenter-provider-aws at 1d927085dd81, website/content/en/preview/reference/instance-types.md,
# unless a line names another source.
# GKE: the table fixedTpuCount in the machinetypes package of GKE's cluster autoscaler.

dl1.24xlarge: {efa: 4} # Karpenter's v1.13 reference, at the same commit.
dl2q.24xlarge: {efa: 1}
g4ad.2xlarge: {efa: 0}
g4ad.4xlarge: {efa: 0}
g4ad.8xlarge: {efa: 0}
g4ad.16xlarge: {efa: 0}
g4ad.xlarge: {efa: 0}
g4dn.2xlarge: {efa: 0}
g4dn.4xlarge: {efa: 0}
g4dn.8xlarge: {efa: 1}
g4dn.12xlarge: {efa: 1}
g4dn.16xlarge: {efa: 1}
g4dn.metal: {efa: 1}
g4dn.xlarge: {efa: 0}
g5g.2xlarge: {efa: 0}
g5g.4xlarge: {efa: 0}
g5g.8xlarge: {efa: 0}
g5g.16xlarge: {efa: 0}
g5g.metal: {efa: 0}
g5g.xlarge: {efa: 0}
g5.2xlarge: {efa: 0}
g5.4xlarge: {efa: 0}
g5.8xlarge: {efa: 1}
g5.12xlarge: {efa: 1}
g5.16xlarge: {efa: 1}
g5.24xlarge: {efa: 1}
g5.48xlarge: {efa: 1}
g5.xlarge: {efa: 0}
g6e.2xlarge: {efa: 0}
g6e.4xlarge: {efa: 0}
g6e.8xlarge: {efa: 1}
g6e.12xlarge: {efa: 1}
g6e.16xlarge: {efa: 1}
g6e.24xlarge: {efa: 2}
g6e.48xlarge: {efa: 4}
g6e.xlarge: {efa: 0}
g6f.2xlarge: {efa: 0}
g6f.4xlarge: {efa: 0}
g6f.large: {efa: 0}
g6f.xlarge: {efa: 0}
g6.2xlarge: {efa: 0}
g6.4xlarge: {efa: 0}
g6.8xlarge: {efa: 1}
g6.12xlarge: {efa: 1}
g6.16xlarge: {efa: 1}
g6.24xlarge: {efa: 1}
g6.48xlarge: {efa: 1}
g6.xlarge: {efa: 0}
g7e.2xlarge: {efa: 0}
g7e.4xlarge: {efa: 0}
g7e.8xlarge: {efa: 1}
g7e.12xlarge: {efa: 1}
g7e.24xlarge: {efa: 2}
g7e.48xlarge: {efa: 4}
g7.2xlarge: {efa: 0}
g7.4xlarge: {efa: 0}
g7.8xlarge: {efa: 1}
g7.12xlarge: {efa: 1}
g7.24xlarge: {efa: 1}
g7.48xlarge: {efa: 2}
gr6f.4xlarge: {efa: 0}
gr6.4xlarge: {efa: 0}
gr6.8xlarge: {efa: 1}
hpc6a.48xlarge: {efa: 1}
hpc6id.32xlarge: {efa: 2}
hpc7a.12xlarge: {efa: 2}
hpc7a.24xlarge: {efa: 2}
hpc7a.48xlarge: {efa: 2}
hpc7a.96xlarge: {efa: 2}
hpc7g.4xlarge: {efa: 1}
hpc7g.8xlarge: {efa: 1}
hpc7g.16xlarge: {efa: 1}
hpc8a.96xlarge: {efa: 2}
inf1.2xlarge: {efa: 0, neuron: 1, neuroncore: 4}
inf1.6xlarge: {efa: 0, neuron: 4, neuroncore: 16}
inf1.24xlarge: {efa: 1, neuron: 16, neuroncore: 64}
inf1.xlarge: {efa: 0, neuron: 1, neuroncore: 4}
inf2.8xlarge: {efa: 0, neuron: 1, neuroncore: 2}
inf2.24xlarge: {efa: 0, neuron: 6, neuroncore: 12}
inf2.48xlarge: {efa: 0, neuron: 12, neuroncore: 24}
inf2.xlarge: {efa: 0, neuron: 1, neuroncore: 2}
p3dn.24xlarge: {efa: 1}
p4de.24xlarge: {efa: 4}
p4d.24xlarge: {efa: 4}
p5en.48xlarge: {efa: 16}
p5e.48xlarge: {efa: 32}
p5.4xlarge: {efa: 1}
p5.48xlarge: {efa: 32}
p6e-gb200.36xlarge: {efa: 16} # EC2 User Guide: network cards 1 to 16 take an EFA. It advises using 4 or 8.
p6-b200.48xlarge: {efa: 8}
p6-b300.48xlarge: {efa: 16}
trn1n.32xlarge: {efa: 16, neuron: 16, neuroncore: 32}
trn1.2xlarge: {efa: 0, neuron: 1, neuroncore: 2}
trn1.32xlarge: {efa: 8, neuron: 16, neuroncore: 32}
trn2.3xlarge: {efa: 1, neuron: 1, neuroncore: 8} # Derived: one EFA-capable card (EC2's specifications), one of trn2.48xlarge's chips.
trn2.48xlarge: {efa: 16, neuron: 16, neuroncore: 128}

ct3-hightpu-4t: {tpu: 4}
ct3p-hightpu-4t: {tpu: 4}
ct4l-hightpu-4t: {tpu: 4}
ct4p-hightpu-4t: {tpu: 4}
ct5l-hightpu-1t: {tpu: 1}
ct5l-hightpu-4t: {tpu: 4}
ct5l-hightpu-8t: {tpu: 8}
ct5lp-hightpu-1t: {tpu: 1}
ct5lp-hightpu-4t: {tpu: 4}
ct5lp-hightpu-8t: {tpu: 8}
ct5p-hightpu-4t: {tpu: 4}
ct6e-standard-1t: {tpu: 1}
ct6e-standard-4t: {tpu: 4}
ct6e-standard-8t: {tpu: 8}
tpu7-standard-1t: {tpu: 1}
tpu7-standard-4t: {tpu: 4}
tpu7x-standard-1t: {tpu: 1}
tpu7x-standard-4t: {tpu: 4}
tpu7x-ultranet-4t: {tpu: 4}
