# Ordinary programs on the tree that test_guard.py plants. Prints the same under the guard.
set -eu
echo more >> log && cat log same_as_log
echo new > out/step-1/weights && sed -i s/new/newer/ out/step-1/weights
cp -a out backup && mv out/step-2 out/best && rm -rf out/step-1 && ln -sfn best out/latest
mkdir -p made/deep && mv out made/deep && mv made moved
(cd moved/deep/out/latest && basename "$(/bin/pwd)" && ls .. ../../.. && cat weights)
tar cf all.tar backup && rm -r backup && tar xf all.tar && find . -printf '%p %y %m %l\n' | sort
chmod -R go-rwx data && touch -d 2001-01-01 data/rows && stat -c '%a %y' data/rows
truncate -s 2 data/rows && cat data/* && echo
sqlite3 data.db 'pragma journal_mode=wal; insert into t values (2); select sum(x) from t'
mkfifo pipe && { echo piped > pipe & } && cat pipe
printf '#!/bin/sh\necho "$0" "$@"\n' > tool && chmod +x tool && ./tool one && PATH=.:$PATH env tool
env -i /bin/sh -c 'echo bare > log; rm same_as_log' && cat log
echo to stdout >> /dev/stdout
export GIT_AUTHOR_DATE='2020-01-01T00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00Z'
git="git -c user.name=a -c user.email=a@example.org -c init.defaultBranch=main"
$git init -q && $git add log moved && $git commit -qm one && $git gc -q && $git fsck
rm -r moved && $git checkout -q . && $git rev-parse HEAD && ls moved/deep/out
echo 'int answer(void) { return 42; }' | cc -shared -fPIC -xc - -o answer.so
cc -D_GNU_SOURCE -O2 -D_FORTIFY_SOURCE=2 "$1/libc_calls.c" -o calls -ldl -pthread && ./calls
"$2" "$1/python_calls.py"
