package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/distlock/distlock/internal/redistest"
)

// newTLSServer starts a primary with a replica, and returns the options for its TLS port.
func newTLSServer(t *testing.T) redis.UniversalOptions {
	redistest.Require(t)
	file, roots := selfSign(t)
	s := newPair(t, "--tls-cert-file", file, "--tls-key-file", file, "--tls-ca-cert-file", file, "--tls-auth-clients", "no").primary
	var port string
	await(t, "a free port", func() bool {
		port = strconv.Itoa(30000 + mathrand.IntN(2000))
		return s.Client().ConfigSet(t.Context(), "tls-port", port).Err() == nil
	})
	return redis.UniversalOptions{Addrs: []string{net.JoinHostPort("127.0.0.1", port)}, TLSConfig: &tls.Config{RootCAs: roots}}
}

// selfSign writes a certificate for loopback and its key to one file.
func selfSign(t *testing.T) (file string, roots *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)

	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	file, roots = filepath.Join(t.TempDir(), "server.pem"), x509.NewCertPool()
	require.NoError(t, os.WriteFile(file, text, 0o600))
	require.True(t, roots.AppendCertsFromPEM(text))
	return file, roots
}
