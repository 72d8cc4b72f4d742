set -e
mkdir state/1
echo 100 > state/1/fig
echo 100 > state/1/oat
ln -s 1 state/current
