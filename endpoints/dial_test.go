package endpoints

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Nothing here opens a connection: control only judges the text of an address.
func TestTheRuleOnAddresses(t *testing.T) {
	passes := func(g guard, host string) bool {
		dialled := g.control("tcp", netip.AddrPortFrom(netip.MustParseAddr(host), 8443).String(), nil) == nil
		assert.Equal(t, dialled, g.checkLiteral(host) == nil, host)
		return dialled
	}
	byDefault := newGuard(nil)
	for _, host := range []string{"1.1.1.1", "9.255.255.255", "11.0.0.0", "172.32.0.0", "100.128.0.0", "2606:4700::1", "::ffff:1.1.1.1"} {
		assert.True(t, passes(byDefault, host), host)
	}
	for _, host := range []string{
		"0.0.0.0", "127.0.0.1", "127.255.255.254", "10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1", "169.254.169.254",
		"100.64.0.1", "100.100.100.200", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255",
		"::", "::1", "fe80::1", "fe80::1%eth0", "fd00:ec2::254", "ff02::1", "2001:db8::1", "2001:db8::1%eth0",
		"::ffff:127.0.0.1", "::ffff:169.254.169.254", "::10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::", "2001::1",
	} {
		assert.False(t, passes(byDefault, host), host)
	}
	assert.ErrorIs(t, byDefault.control("unix", "/run/some.sock", nil), errPrivate)

	allowing := newGuard([]netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("fd00:1::/32")})
	for host, want := range map[string]bool{
		"10.1.2.3": true, "::ffff:10.1.2.3": true, "fd00:1::5": true, "1.1.1.1": true, "10.2.0.1": false, "fd00:2::5": false, "127.0.0.1": false,
	} {
		assert.Equal(t, want, passes(allowing, host), host)
	}
}
