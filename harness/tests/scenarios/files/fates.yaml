apiVersion: landfall/v1
kind: Steps
description: Waits until each pod's own status, or one of its events, has the word in its label `fate`.
steps:
  - run: |
      said() {
        kubectl get pod "$1" -o 'jsonpath={.status.phase} {.status.reason} {.status.containerStatuses[*].state.waiting}'
        kubectl get events --field-selector "involvedObject.name=$1" -o 'jsonpath= {.items[*].reason}'
      }
      kubectl get pods -o 'jsonpath={range .items[*]}{.metadata.name} {.metadata.labels.fate}{"\n"}{end}' |
        while read -r name fate; do
          echo "waiting for $name to be $fate"
          until said "$name" | grep -q -E "${fate%%.*}|${fate##*.}"; do sleep 0.1; done
        done
