#!/usr/bin/env bash
# Runs in the QEMU guest of test_systemd.py, and prints what it finds as "FOUND name=value".
set -euo pipefail
trap 'journalctl --no-pager -n 80 -o cat -u ms-sched -u "pserver@*" -u "worker@*"; poweroff -f' EXIT

found() { echo "FOUND $1=$2"; }
await() { until "$@"; do sleep 0.5; done; }
logged() { journalctl -q -u ms-sched --grep "$1" >/dev/null; }
show() { systemctl show --value -p "$1" "$2"; }
is() { [[ $(show "$1" "$2") == "$3" ]]; }
units=(ms-sched pserver@0 worker@0 worker@1)
await_ends() { for unit in "${units[@]}"; do await is ActiveState "$unit" "$1"; done; }

cd /var/lib/flotilla
worker generate train.tsv --rows 10000 --vocabulary 100
printf '  epochs: 8\ncheckpoint: {every_steps: 4}\n' >>/etc/flotilla/job.yaml
sed -i 's/elastic: true/elastic: false/' /etc/flotilla/job.yaml
echo secret >/etc/flotilla/token
printf 'MS_CLUSTER_TOKEN_FILE = "/etc/flotilla/token" \r\n' >>/etc/flotilla/flotilla.env
export MS_CLUSTER_TOKEN=secret
systemctl set-property worker@1 CPUQuota=100% MemoryMax=500M

systemctl enable "${units[@]}"
systemctl start flotilla.target
await logged "saved checkpoint"
systemctl kill -s KILL pserver@0
await logged "recovered at"
systemctl kill -s STOP worker@0
found user "$(stat -c %U "/proc/$(show MainPID worker@1)")"
found gpu "$(tr '\0' '\n' <"/proc/$(show MainPID worker@1)/environ" | grep CUDA_VISIBLE)"
found status "$(MS_SCHED_HOST=127.0.0.1 MS_SCHED_PORT=8118 ms-sched status --json | tr -d ' \n')"
systemctl reload ms-sched
await is NRestarts worker@0 1
found watchdog "$(journalctl -q -o cat -u worker@0 | grep -c 'Watchdog timeout')"
await_ends inactive
sleep 3
found restarts "$(journalctl -q -o cat | grep -c 'Scheduled restart')"
found summary "$(tr -d ' \n' <runs/*/summary.json)"
worker /etc/flotilla/job.yaml --output /tmp/alone
found alone "$(tr -d ' \n' </tmp/alone/summary.json)"

ln -s runs/*/model model
systemctl start flotilla-serve
sleep 3
found serving "$(MS_HTTP_PORT=8000 worker health)"

sed -i 's/epochs: 8/epochs: 9999/; s/every_steps: 4/every_steps: 999999/' /etc/flotilla/job.yaml
systemctl restart flotilla.target
await logged "step [1-9][0-9]*/99,990"
systemctl stop flotilla.target
await logged "resumes from step"
found stop saved

echo "nonsense: 1" >>/etc/flotilla/job.yaml
systemctl start ms-sched || true
await is ActiveState ms-sched failed
sleep 3
found refusal "$(show ExecMainStatus ms-sched) $(show ActiveState ms-sched) $(show NRestarts ms-sched)"
