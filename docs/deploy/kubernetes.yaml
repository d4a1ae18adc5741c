# Three pods, each an extractor with Scanmeter in front, sharing an external NATS cluster.
# It needs Kubernetes 1.30, your two images, and the NATS user's password:
#   kubectl create secret generic scanmeter --from-literal=nats-password=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: scanmeter
data:
  Caddyfile: |
    {
    	admin unix//run/scanmeter/admin.sock
    	persist_config off
    	# Pods leave the Service a moment after SIGTERM; serve until then.
    	shutdown_delay 5s
    	scanmeter {
    		nats nats://nats:4222 {
    			user scanmeter {file./etc/scanmeter-secret/nats-password}
    		}
    		plan starter {
    			rate 60
    			scans 2000
    		}
    	}
    }
    :8080 {
    	scanmeter {
    		public /health
    	}
    	reverse_proxy 127.0.0.1:9000
    }
    :9180 {
    	metrics
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: extractor
spec:
  replicas: 3
  selector:
    matchLabels: {app: extractor}
  template:
    metadata:
      labels: {app: extractor}
    spec:
      # The handler's timeout, and a minute to settle.
      terminationGracePeriodSeconds: 660
      securityContext:
        fsGroup: 10001
      initContainers:
        # As a sidecar it starts before Scanmeter and is stopped only after Scanmeter has drained.
        - name: extractor
          image: your-extractor
          restartPolicy: Always
          # On loopback only, or other pods can go around the meter.
          args: [--listen, "127.0.0.1:9000"]
          # The pod is ready only while this probe passes too. The kubelet cannot reach loopback, so it
          # asks through Scanmeter's public route. A startupProbe would keep Scanmeter from ever starting.
          readinessProbe:
            httpGet: {path: /health, port: 8080}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 4
      containers:
        - name: scanmeter
          image: scanmeter
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9180}
          env:
            - {name: XDG_DATA_HOME, value: /tmp}
            - {name: XDG_CONFIG_HOME, value: /tmp}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            # Longer than an election, which would otherwise take every pod out at once.
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 4
          # No livenessProbe. A restart does not bring NATS back, and loses refunds that are waiting for it.
          # A probe of the port alone finds no hung process, and restarts healthy pods on an overloaded host.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/scanmeter, readOnly: true}
            - {name: secret, mountPath: /etc/scanmeter-secret, readOnly: true}
            - {name: run, mountPath: /run/scanmeter}
            - {name: spool, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: scanmeter}}
        - {name: secret, secret: {secretName: scanmeter}}
        - {name: run, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - {name: spool, emptyDir: {sizeLimit: 9Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: extractor
spec:
  selector: {app: extractor}
  ports:
    - {name: http, port: 80, targetPort: http}
