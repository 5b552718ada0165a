"""The bash that runs in a container. The Engine API cannot signal an exec, so these do."""

KEEPER_NAME = "perdure-keeper"
MARK = "PERDURE_CALL"

# Process 1, which reaps orphans and stops the container after $1 idle seconds, even if no perdure
# is left to do so. Only a process that the engine started has the parent 0.
KEEPER = """
trap exit TERM; trap SECONDS=0 USR1
exec 3<> <(:) 2>/dev/null
while ((SECONDS <= $1)); do
  read -rt 0.5 -u 3
  for each in /proc/[0-9]*; do
    [[ $each != /proc/1 ]] && read -r stat <$each/stat && [[ ${stat##*) } == ?' 0 '* ]] && SECONDS=0
  done
done
"""

# The SDK loses output that comes with the response's headers, so each script waits for a line.
# `end all` is for a container that one call has to itself. Any other word starts the marks to end.
# It forks nothing, since a command may have used up the processes.
_START = f"""
read -r _ || exit
exec 3>&2 2>/dev/null
mapfile -d '' first </proc/1/cmdline
if [[ ${{first[3]}} == {KEEPER_NAME} ]]; then ours=1; kill -USR1 1; else ours=; fi
end() {{
  if [[ $1 == all && $ours ]]; then kill -KILL -1; return; fi
  for _ in {{1..100}}; do
    found=
    for each in /proc/[0-9]*; do
      pid=${{each#/proc/}}
      [[ $pid != $$ ]] && mapfile -d '' names <$each/environ || continue
      [[ " ${{names[*]}}" == *" {MARK}=$1"* ]] && found=1 && kill -KILL -- -$pid $pid
    done
    [[ $found ]] || return
  done
}}
"""

# $1 is what to end, if anything.
SWEEP = f"""{_START}
[[ $1 ]] && end "$1"
hash head tee wc find grep gzip tar 2>&3
"""

# $1 is the command, $2 what to end after it, $3 its seconds. A second line ends it, and so does
# the end of the input, which is how the engine passes on that the caller has died.
EXECUTE = f"""{_START}
set -m
/bin/bash -c "$1" </dev/null 2>&1 3>&- &
job=$!
set +m
{{ read -rt "$3" _; kill -KILL -- -$job; }} <&0 &
wait $job
code=$?
kill -KILL -- -$job $!
end "$2"
exit $code
"""

# $1 is the script, $2 the size of its input. TLS has no half-close to mark the input's end, and
# a script must die before it takes input that was cut short for the whole.
PIPE = f"""{_START}
(($2)) || exec /bin/bash -c "$1" </dev/null 2>&3 3>&-
set -m
{{ [[ $(head -c "$2" | tee /dev/fd/4 | wc -c) == "$2" ]] || kill -KILL 0; }} 4>&1 |
  /bin/bash -c "$1" 2>&3 3>&- &
wait $!
"""
