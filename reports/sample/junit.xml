<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="landfall" tests="2" skipped="0" failures="0" errors="0" time="0.685">
    <testsuite name="landfall" tests="2" skipped="0" errors="0" failures="0" time="0.685">
        <testcase name="vgpu-manager-on-tainted-node/broken" classname="vgpu-manager-on-tainted-node" time="0.296">
            <properties>
                <property name="backend" value="local"/>
                <property name="simulated" value="kubelets"/>
            </properties>
            <system-out>Reproduced, as expected:
scenarios/vgpu-manager-on-tainted-node.yaml:26  scheduled: operands on vgpu
UntoleratedTaint: gpu-operator/daemonset/nvidia-vgpu-device-manager: no pod on vgpu-1, vgpu-2: it does not tolerate nvidia.com/gpu=present:NoSchedule
  1 other DaemonSet in gpu-operator tolerates it. Add:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]

                                control-plane       vgpu (2)
nvidia-vgpu-device-manager      - taint, selector   ✗ taint
nvidia-vgpu-manager-daemonset   - taint, selector   ● 2/2</system-out>
        </testcase>
        <testcase name="vgpu-manager-on-tainted-node/fixed" classname="vgpu-manager-on-tainted-node" time="0.390">
            <properties>
                <property name="backend" value="local"/>
                <property name="simulated" value="kubelets"/>
            </properties>
        </testcase>
    </testsuite>
</testsuites>
