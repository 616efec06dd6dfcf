# It needs your registry in place of each `image`, and a ReadWriteMany claim called flotilla that
# holds job.yaml and the data. Pservers need no volume.
#   kubectl create secret generic flotilla --from-literal=MS_CLUSTER_TOKEN=$(openssl rand -hex 32)
#   kubectl apply -f kubernetes.yaml
#   kubectl port-forward service/flotilla 9118
#   kubectl exec job/flotilla-scheduler -- ms-sched password
apiVersion: v1
kind: ConfigMap
metadata: {name: flotilla}
data:
  MS_SCHED_HOST: flotilla
  MS_SCHED_PORT: "8118"
  MS_WORKER_NUM: "4"
  MS_SERVER_NUM: "2"
  MS_HTTP_HOST: 0.0.0.0
  MS_HTTP_PORT: "9118"
  MS_LOG_FORMAT: json
  MS_TOPO_TIMEOUT: "900"  # Longer than a pod's back-off.
---
apiVersion: v1
kind: Service
metadata: {name: flotilla}
spec:
  clusterIP: None
  selector: {app: flotilla, role: scheduler}
  ports: [{name: control, port: 8118}, {name: http, port: 9118}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: flotilla-scheduler}
spec:
  parallelism: 1
  backoffLimit: 50
  podFailurePolicy:  # After exit status 2 a restart will not help.
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    metadata: {labels: {app: flotilla, role: scheduler}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 600
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: scheduler
          image: flotilla
          command: [ms-sched, job.yaml, --output, "runs/{job_hash}"]
          env: [{name: MS_ROLE, value: MS_SCHED}, {name: MS_BIND_HOST, value: 0.0.0.0}]
          envFrom: [{configMapRef: {name: flotilla}}, {secretRef: {name: flotilla}}]
          livenessProbe: {exec: {command: [ms-sched, health]}, timeoutSeconds: 5}
          volumeMounts: [{name: state, mountPath: /var/lib/flotilla}]
      volumes: [{name: state, persistentVolumeClaim: {claimName: flotilla}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: flotilla-pserver}
spec:
  parallelism: 2
  backoffLimit: 50
  podFailurePolicy:  # After exit status 2 a restart will not help.
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    metadata: {labels: {app: flotilla, role: pserver}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 600
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: pserver
          image: flotilla
          command: [pserver]
          env: [{name: MS_ROLE, value: MS_PSERVER}]
          envFrom: [{configMapRef: {name: flotilla}}, {secretRef: {name: flotilla}}]
          livenessProbe: {exec: {command: [ms-sched, health]}, timeoutSeconds: 5}
          resources: {limits: {memory: 16Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: flotilla-worker}
spec:
  parallelism: 4
  backoffLimit: 50
  podFailurePolicy:  # After exit status 2 a restart will not help.
    rules:
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    metadata: {labels: {app: flotilla, role: worker}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 600
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: worker
          image: flotilla
          command: [worker]
          env: [{name: MS_ROLE, value: MS_WORKER}]
          envFrom: [{configMapRef: {name: flotilla}}, {secretRef: {name: flotilla}}]
          livenessProbe: {exec: {command: [ms-sched, health]}, timeoutSeconds: 5}
          resources: {limits: {cpu: "4"}}
          volumeMounts: [{name: state, mountPath: /var/lib/flotilla}]
      volumes: [{name: state, persistentVolumeClaim: {claimName: flotilla}}]
