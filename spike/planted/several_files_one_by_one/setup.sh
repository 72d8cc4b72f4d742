set -e
mkdir state/1
echo 100 > state/1/ann
echo 100 > state/1/bob
ln -s 1 state/current
